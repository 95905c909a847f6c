"""Adds to each payment the chance that it is fraud, by a logistic regression trained on labelled.csv."""
import sys

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv


def features(payments):
    amount = pc.cast(payments["amount"], pa.float64())
    return [
        pc.subtract(pc.log10(pc.add(amount, 1)), 2),
        pc.cast(pc.not_equal(payments["country"], payments["home"]), pa.float64()),
        pc.cast(pc.less(pc.hour(payments["at"]), 6), pa.float64()),
    ]


def predict(weights, bias, columns):
    total = bias
    for weight, column in zip(weights, columns):
        total = pc.add(total, pc.multiply(column, weight))
    return pc.divide(1.0, pc.add(pc.exp(pc.negate(total)), 1))


def train(payments):
    columns, labels = features(payments), pc.cast(payments["fraud"], pa.float64())
    weights, bias = [0.0] * len(columns), 0.0
    for _ in range(200):  # gradient descent
        errors = pc.subtract(predict(weights, bias, columns), labels)
        weights = [w - pc.mean(pc.multiply(errors, c)).as_py() for w, c in zip(weights, columns)]
        bias -= pc.mean(errors).as_py()
    return weights, bias


model = train(pyarrow.csv.read_csv("labelled.csv"))

writer = None
for batch in pa.ipc.open_stream(sys.stdin.buffer):
    scored = batch.append_column("score", pc.round(predict(*model, features(batch)), 3))
    writer = writer or pa.ipc.new_stream(sys.stdout.buffer, scored.schema)
    writer.write_batch(scored)
    sys.stdout.buffer.flush()
