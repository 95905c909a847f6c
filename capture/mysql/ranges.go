package mysql

import (
	"context"
	"fmt"
	"math/big"

	"github.com/varve-cdc/varve/capture/mysql/internal/column"
	"github.com/varve-cdc/varve/capture/mysql/internal/wire"
	"github.com/varve-cdc/varve/internal/threshold"
)

const (
	rangeRows     = max(10_000/threshold.Divisor, 2) // the least that is worth a query of its own
	rangesPerView = 8                                // so that uneven ranges still keep every view busy
)

// splitTable returns conditions of which each row meets exactly one. They cut
// the primary key's first column, and only the server ever compares its values:
// a collation's order is not that of the bytes.
func splitTable(ctx context.Context, view *wire.Conn, d *definition, views int) ([]string, error) {
	count := min(d.rows/rangeRows, views*rangesPerView)
	if d.primary == nil || d.columnIndex(d.primary[0]) < 0 || views == 1 || count < 2 {
		return []string{"TRUE"}, nil
	}
	key := &d.columns[d.columnIndex(d.primary[0])]
	var bounds []string
	var err error
	switch key.Class {
	case column.Integer:
		bounds, err = integerBounds(ctx, view, d, key, count)
	case column.Text, column.Binary, column.UUID, column.Date, column.DateTime:
		bounds, err = sampledBounds(ctx, view, d, key, count)
	default:
	}
	var conditions []string
	name := wire.Identifier(key.Name)
	lower := "TRUE"
	for _, bound := range bounds {
		conditions = append(conditions, lower+" AND "+name+" < "+bound)
		lower = name + " >= " + bound
	}
	return append(conditions, lower), err
}

func integerBounds(
	ctx context.Context, view *wire.Conn, d *definition, key *column.Column, count int,
) ([]string, error) {
	row, err := view.Row(ctx, fmt.Sprintf("SELECT MIN(%s), MAX(%[1]s) FROM %s",
		wire.Identifier(key.Name), qualified(d.name)))
	if err != nil {
		return nil, err
	}
	bound, hasLeast := new(big.Int).SetString(row[0], 10)
	greatest, hasGreatest := new(big.Int).SetString(row[1], 10)
	if !hasLeast || !hasGreatest {
		return nil, nil
	}
	step := new(big.Int).Sub(greatest, bound)
	step.Div(step, big.NewInt(int64(count))).Add(step, big.NewInt(1))
	var bounds []string
	for bound.Add(bound, step).Cmp(greatest) <= 0 {
		bounds = append(bounds, bound.String())
	}
	return bounds, nil
}

// sampledBounds walks the key's index, taking a value every so many rows.
func sampledBounds(
	ctx context.Context, view *wire.Conn, d *definition, key *column.Column, count int,
) ([]string, error) {
	var bounds []string
	name := wire.Identifier(key.Name)
	after := "TRUE"
	for range count - 1 {
		rows, err := view.Query(ctx, fmt.Sprintf("SELECT %s FROM %s WHERE %s ORDER BY %[1]s LIMIT 1 OFFSET %[4]d",
			name, qualified(d.name), after, d.rows/count))
		if len(rows) == 0 {
			return bounds, err
		}
		bound := keyLiteral(key, []byte(rows[0][0]))
		bounds = append(bounds, bound)
		after = name + " > " + bound
	}
	return bounds, nil
}

// selectRank returns the expression for what an index orders a column's values by.
func selectRank(key *column.Column) string {
	switch key.Class {
	case column.Enum, column.Set, column.Bit, column.Year:
		return wire.Identifier(key.Name) + " + 0"
	case column.Float, column.Double:
		return key.Select()
	default:
		return wire.Identifier(key.Name)
	}
}

// keyLiteral returns the literal that a key's column compares with as with one of its values, given by selectRank.
func keyLiteral(key *column.Column, text []byte) string {
	switch key.Class {
	case column.Integer, column.Decimal, column.Enum, column.Set, column.Bit, column.Year:
		return string(text)
	case column.Float, column.Double:
		return "'" + string(text) + "' + 0e0"
	case column.Text, column.Binary:
		return fmt.Sprintf("_%s X'%x'", key.Charset.Name(), text)
	default:
		return fmt.Sprintf("_utf8mb4 X'%x'", text)
	}
}
