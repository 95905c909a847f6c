package postgres

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/capture/postgres/internal/pgtext"
	"github.com/varve-cdc/varve/internal/fault"
)

// This file says where a value is that cannot be stored.

// badValue returns the error for a column of a row, whose texts textOf gives by their columns.
func badValue(t *table, column int, cause error, textOf func(column int) []byte) *txlog.ValueError {
	bad := &txlog.ValueError{Schema: t.schema, Column: t.schema.Columns[column].Name, Err: cause}
	for _, key := range t.schema.Keys {
		bad.Key = append(bad.Key, string(textOf(key)))
	}
	return bad
}

// explainTuple names the value of a logged tuple that an error is about, if it is about one.
func explainTuple(t *table, r *relation, tuple []field, err error) error {
	bad, ok := errors.AsType[*pgtext.ColumnError](err)
	if !ok {
		return err
	}
	return badValue(t, bad.Column, bad.Err, func(column int) []byte { return tuple[r.places[column]].text }).WithFix()
}

// explainLine is explainTuple for a line of a copy.
func explainLine(t *table, line []byte, err error) error {
	bad, ok := errors.AsType[*pgtext.ColumnError](err)
	texts := bytes.Split(line, []byte{'\t'})
	if !ok || len(texts) != len(t.decoders) {
		return err
	}
	return badValue(t, bad.Column, bad.Err, func(column int) []byte { return texts[column] }).WithFix()
}

// hasGarbledName reports whether a table or one of its columns has a name that is not UTF-8, as SQL_ASCII allows.
// The catalog is read as JSON, which has replaced such bytes.
func hasGarbledName(t *catalogTable) bool {
	const replaced = string(utf8.RuneError)
	return strings.Contains(t.Name.String(), replaced) ||
		slices.ContainsFunc(t.Columns, func(c catalogColumn) bool { return strings.Contains(c.Name, replaced) })
}

// Some encodings, such as WIN1252, have characters that UTF-8 lacks. The server refuses to send those, and says only
// which bytes they are. Varve then searches the table for them.

// logSearchTime bounds the search for a character that the log holds, which may be in any table or none by now.
const logSearchTime = 10 * time.Second

var hexByte = regexp.MustCompile(`0x([0-9a-f]{2})`)

func isUnconvertible(err error) bool {
	return sqlState(err) == codeUntranslatable || sqlState(err) == codeBadByte
}

// unconvertibleError is the server's refusal to send some row of a table's copy.
type unconvertibleError struct {
	error
	table *table
}

func (e *unconvertibleError) Unwrap() error { return e.error }

// explainCopy marks the error of a copy for locateUnconvertible, if it is one for that.
func explainCopy(t *table, err error) error {
	if isUnconvertible(err) {
		return &unconvertibleError{error: err, table: t}
	}
	return err
}

// locateUnconvertible replaces an error from explainCopy by one that names the value.
func (f *follower) locateUnconvertible(ctx context.Context, err error) error {
	refusal, ok := errors.AsType[*unconvertibleError](err)
	if !ok {
		return err
	}
	if bad := f.findCharacter(ctx, refusal.table, refusal.error); bad != nil {
		return bad.WithFix()
	}
	return fault.OfSourceTable(refusal.table.name, fault.Errorf("%w", err).
		Fix("correct the value in the source, and start again"))
}

// passUnconvertible deals with a character in the log that the server will not send. No slot gets past it.
func (f *follower) passUnconvertible(ctx context.Context, refusal error) error {
	if f.observer || !f.mayResync() {
		searching, cancel := context.WithTimeout(ctx, logSearchTime)
		defer cancel()
		for _, t := range f.sortedTables() {
			if bad := f.findCharacter(searching, t, refusal); bad != nil {
				return fault.Errorf("%w", bad).
					Fix("correct the value in the source; then " + txlog.ResyncFix)
			}
		}
	}
	return f.abandonSlot(ctx, errors.New("the log holds a character that has no equivalent in UTF-8"))
}

// findCharacter returns the error for a value of a table that has the bytes which a refusal lists, or nil.
func (f *follower) findCharacter(ctx context.Context, t *table, refusal error) *txlog.ValueError {
	var character []byte
	for _, match := range hexByte.FindAllStringSubmatch(refusal.Error(), -1) {
		character, _ = hex.AppendDecode(character, []byte(match[1])) // The pattern has checked it.
	}
	if character == nil || !t.isSighted() {
		return nil
	}
	conn, err := f.connect(ctx)
	if err != nil {
		return nil
	}
	defer disconnect(conn)
	var tests, texts []string
	for _, column := range t.followed {
		name := quote(column.Name)
		tests = append(tests, fmt.Sprintf(`strpos(%s::text COLLATE "C", convert_from($1, getdatabaseencoding())) > 0`, name))
		texts = append(texts, fmt.Sprintf("convert_to(%s::text, 'SQL_ASCII')", name))
	}
	var column int
	var row [][]byte
	err = conn.QueryRow(ctx, fmt.Sprintf(
		"SELECT array_position(ARRAY[%s], true) - 1, ARRAY[%s] FROM %s WHERE %s AND true = ANY (ARRAY[%[1]s]) LIMIT 1",
		strings.Join(tests, ", "), strings.Join(texts, ", "), quoteTable(t.name), t.rowsCondition()), character).
		Scan(&column, &row)
	if err != nil {
		return nil
	}
	cause := fmt.Errorf("the character 0x%x has no equivalent in UTF-8", character)
	return badValue(t, column, cause, func(column int) []byte { return row[column] })
}
