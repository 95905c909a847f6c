#!/bin/sh
# The stack's load generator. It prints a round a second, or ROUNDS of them at once.
#
#   load.sh sql [ROUNDS]      statements for the tables of shop.sql
#   load.sh events [ROUNDS]   lines of JSON for the topic stock
set -eu
kind=$1 rounds=${2:-}

# Prints the word that a number selects.
pick() {
  shift $((1 + $1 % ($# - 1)))
  echo "$1"
}

# Counting from the clock keeps the numbers rising over a restart.
first=$(date +%s)
n=$first
while [ -z "$rounds" ] || [ $((n - first)) -lt "$rounds" ]; do
  item=$(pick "$n" kettle lamp desk rug mug chair)
  if [ "$kind" = events ]; then
    echo "{\"item\": \"$item\", \"on_hand\": $((n % 97)), \"seq\": $n}"
  else
    cat <<SQL
INSERT INTO orders VALUES ($n, $((1 + n % 7)), '$item', 'placed', $((5 + n * 37 % 300)).90);
UPDATE orders SET status = 'shipped' WHERE id = $((n - 5));
UPDATE orders SET status = 'delivered' WHERE id = $((n - 15));
DELETE FROM orders WHERE id = $((n - 600));
UPDATE customers SET city = '$(pick $((n / 50)) Oslo Kyoto Perth Accra Lisbon)', plan = '$(pick $((n / 30)) free plus pro)' WHERE id = $((1 + n % 7));
SQL
  fi
  [ -n "$rounds" ] || sleep 1
  n=$((n + 1))
done
