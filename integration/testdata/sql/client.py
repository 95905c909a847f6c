"""Prints what psycopg and SQLAlchemy find on the SQL port. The arguments are the URL and an earlier instant."""

import sys
import warnings
from datetime import datetime
from decimal import Decimal

import psycopg
import sqlalchemy

warnings.simplefilter("error")
url, then = sys.argv[1], sys.argv[2]

with psycopg.connect(url) as db:
    print("tables:", db.execute("SELECT tablename FROM pg_tables WHERE schemaname = %s ORDER BY 1", ["public"]).fetchall())
    describe = "SELECT column_name, data_type FROM information_schema.columns WHERE table_name = %s ORDER BY ordinal_position"
    print("columns:", db.execute(describe, ["users"]).fetchall())
    sums = "SELECT name, sum(total) FROM orders JOIN users u ON u.id = user_id WHERE total > %s AND name = ANY(%s) GROUP BY 1"
    for binary in False, True:
        print("sums:", db.execute(sums, [Decimal("1.255"), ["O'Neil", "a,b"]], binary=binary, prepare=True).fetchall())
    print("then:", db.execute("SELECT city FROM as_of('users', %s) WHERE id = %s", [datetime.fromisoformat(then), 1]).fetchall())
    print("nested:", db.execute("SELECT [1, NULL], {'a': 1, 'b': ['x']}, MAP {'k': 1.5}, INTERVAL 36 HOUR").fetchall())
    with db.cursor(name="parts") as cursor:
        cursor.execute("SELECT id FROM orders WHERE id > %s ORDER BY id", [1])
        print("parts:", cursor.fetchmany(2), cursor.fetchall())
    db.rollback()
    try:
        db.execute("SELECT nme FROM users")
    except psycopg.errors.UndefinedColumn as mistake:
        print("mistake at:", mistake.diag.statement_position)

engine = sqlalchemy.create_engine(url.replace("postgres:", "postgresql+psycopg:"), connect_args={"options": f"-c varve.as_of={then}"})
inspector = sqlalchemy.inspect(engine)
print("schemas:", inspector.get_schema_names())
print("reflected tables:", sorted(inspector.get_table_names()), sorted(inspector.get_view_names()), inspector.has_table("nothing"))
metadata = sqlalchemy.MetaData()
metadata.reflect(engine)
orders, users = metadata.tables["orders"], metadata.tables["users"]
print("reflected columns:", [f"{c.name} {c.type}" for c in orders.columns], orders.primary_key.columns.keys())
with engine.connect() as db:
    query = (
        sqlalchemy.select(users.c.city, sqlalchemy.func.sum(orders.c.total))
        .join(orders, orders.c.user_id == users.c.id)
        .where(users.c.name.in_(["Ada"]), orders.c.total > Decimal("1.00"))
        .group_by(users.c.city)
        .limit(5)
    )
    print("reflected query:", db.execute(query).all())
engine.dispose()
