package mysql

import (
	"context"
	"database/sql"
	"strings"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/threshold"
	"github.com/varve-cdc/varve/targets/internal/sqltarget"
)

// Rows go in statements of many each. LOAD DATA LOCAL is off by default, and turns errors into warnings.
const (
	chunkRows   = max(1000/threshold.Divisor, 2)
	chunkValues = 60_000 // A statement that is too large to interpolate is prepared, with 65,535 at most.
	chunkBytes  = 512 << 10
)

// chunks calls run with the parameters of a number of rows at a time, and adds up its results.
func chunks(
	ctx context.Context, conn *sql.Conn, rows *sqltarget.Rows, run func(count int, args []any) (int64, error),
) (total int64, err error) {
	var args []any
	size, width := 0, len(rows.Columns)
	flush := func() error {
		if len(args) == 0 {
			return nil
		}
		n, err := run(len(args)/width, args)
		total += n
		args = args[:0]
		size = 0
		return err
	}
	for rows.Next() {
		if size+rows.Size() > chunkBytes || len(args)+width > min(chunkValues, chunkRows*width) {
			if err := flush(); err != nil {
				return 0, err
			}
		}
		if args, err = rows.Append(args); err != nil {
			return 0, err
		}
		size += rows.Size()
		if size > chunkBytes {
			if err := checkPacket(ctx, conn, rows, args); err != nil {
				return 0, err
			}
		}
	}
	err = flush()
	return total, err
}

// checkPacket refuses a row at which the server would hang up, which would look like a passing fault.
func checkPacket(ctx context.Context, conn *sql.Conn, rows *sqltarget.Rows, args []any) error {
	size, limit := 1024, 0
	for _, arg := range args {
		switch v := arg.(type) {
		case string:
			size += len(v)
		case []byte:
			size += len(v)
		}
		size += 16
	}
	if err := conn.QueryRowContext(ctx, "SELECT @@max_allowed_packet").Scan(&limit); err != nil || size <= limit {
		return err
	}
	return fault.Errorf("the row with %s needs %d bytes, and the server takes %d", rows.Key(), size, limit).
		Fix("SET GLOBAL max_allowed_packet = %d; and set it in the server's configuration too", min(2*size>>20+1, 1024)<<20)
}

func repeat(piece, separator string, count int) string {
	return piece + strings.Repeat(separator+piece, count-1)
}

// versions returns the table and the condition that find a number of versions by its key index.
func versions(t *sqltarget.Table, count int) string {
	one := sqltarget.Join(t.Identity, " AND ", func(c sqltarget.Column) string { return c.Quoted + " = " + c.Bind("?") })
	return " FROM " + t.SQL + " FORCE INDEX (" + keyIndexName(t) + ") WHERE " + repeat(one, " OR ", count)
}

func insert(t *sqltarget.Table, count int) string {
	return "INSERT INTO " + t.SQL + " (" + sqltarget.Names(t.Columns) + ") VALUES " +
		repeat("("+repeat("?", ",", len(t.Columns))+")", ",", count)
}

func (*dialect) Remove(ctx context.Context, conn *sql.Conn, t *sqltarget.Table, rows *sqltarget.Rows) (int64, error) {
	return chunks(ctx, conn, rows, func(count int, args []any) (int64, error) {
		return sqltarget.Affected(ctx, conn, "DELETE "+t.SQL+versions(t, count), args...)
	})
}

// Replace counts and locks the versions first, because an upsert's own count cannot
// tell a row that was missing from one that stayed the same.
func (*dialect) Replace(ctx context.Context, conn *sql.Conn, t *sqltarget.Table, rows *sqltarget.Rows) (int64, error) {
	update := " ON DUPLICATE KEY UPDATE " + sqltarget.Join(t.Values(), ", ", func(c sqltarget.Column) string {
		return c.Quoted + " = VALUES(" + c.Quoted + ")"
	})
	var keys []any
	return chunks(ctx, conn, rows, func(count int, args []any) (found int64, err error) {
		keys = keys[:0]
		for row := range count {
			for _, c := range t.Identity {
				keys = append(keys, args[row*len(t.Columns)+c.At])
			}
		}
		if err := conn.QueryRowContext(ctx, "SELECT count(*)"+versions(t, count)+" FOR UPDATE", keys...).
			Scan(&found); err != nil {
			return 0, err
		}
		_, err = conn.ExecContext(ctx, insert(t, count)+update, args...)
		return found, err
	})
}

func (*dialect) Insert(ctx context.Context, conn *sql.Conn, t *sqltarget.Table, rows *sqltarget.Rows) (int64, error) {
	return chunks(ctx, conn, rows, func(count int, args []any) (int64, error) {
		return sqltarget.Affected(ctx, conn, insert(t, count), args...)
	})
}
