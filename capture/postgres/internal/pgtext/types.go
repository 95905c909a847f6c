// Package pgtext turns PostgreSQL's text output into record fields. COPY and the
// log both send that text, so a value is the same whichever way it came.
//
// The session must have DateStyle=ISO, TimeZone=UTC, IntervalStyle=postgres,
// bytea_output=hex, extra_float_digits=3 and client_encoding=UTF8, or SQL_ASCII in such a database.
package pgtext

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/varve-cdc/varve/record"
)

// Options are the choices that a source has in how values are represented.
type Options struct {
	// ArraysAsLists makes an array a record.Array instead of its exact text. A
	// value with several dimensions, or not counted from 1, is then an error.
	ArraysAsLists bool

	// NaNAsNull makes NaN in a decimal column NULL instead of an error.
	NaNAsNull bool
}

// Decoder converts the values of one column. It is safe for concurrent use.
type Decoder struct {
	Type record.Type

	// Append adds one field to dst, or on an error nothing. The text is never
	// NULL, even if it is nil, and is neither kept nor changed.
	Append func(dst record.Row, text []byte) (record.Row, error)
}

// Types knows which of a database's types are domains and arrays, and of what.
// The zero value knows the built-in scalar types only.
type Types struct {
	derived map[uint32]derivedType
}

// derivedType is a domain or an array.
type derivedType struct {
	isDomain  bool
	of        uint32 // the domain's base or the array's element
	typmod    int32  // what a domain applies to its base
	delimiter byte   // between an array's elements
}

// An array is known by its output function: int2vector, oidvector, name and
// point have an element type too, but are not written in braces.
const derivedTypesQuery = `
WITH RECURSIVE derived AS NOT MATERIALIZED (
    SELECT oid, typtype = 'd' AS is_domain, typtypmod,
           CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END AS inner_type
    FROM pg_catalog.pg_type
    WHERE typtype = 'd' OR typoutput = 'pg_catalog.array_out'::pg_catalog.regproc
), reached AS (
    SELECT * FROM derived WHERE oid = ANY ($1::pg_catalog.oid[])
  UNION
    SELECT derived.* FROM derived JOIN reached ON derived.oid = reached.inner_type
)
SELECT r.oid, r.is_domain, r.inner_type, r.typtypmod, pg_catalog.ascii(i.typdelim::text)
FROM reached r JOIN pg_catalog.pg_type i ON i.oid = r.inner_type`

// LoadTypes looks up these types and all that they are built from.
func LoadTypes(ctx context.Context, conn *pgx.Conn, oids []uint32) (Types, error) {
	types := Types{derived: make(map[uint32]derivedType)}
	var oid uint32
	var d derivedType
	rows, _ := conn.Query(ctx, derivedTypesQuery, oids) // ForEachRow returns its error
	_, err := pgx.ForEachRow(rows, []any{&oid, &d.isDomain, &d.of, &d.typmod, &d.delimiter}, func() error {
		types.derived[oid] = d
		return nil
	})
	if err != nil {
		return Types{}, fmt.Errorf("read column types from pg_type: %w", err)
	}
	return types, nil
}

// Base returns the type that a domain is made of, or any other type itself.
func (t Types) Base(oid uint32) uint32 {
	for t.derived[oid].isDomain {
		oid = t.derived[oid].of
	}
	return oid
}

// Decoder returns the decoder for a column of this type and modifier. A type
// with no natural counterpart, or one that was not loaded, is its exact text.
func (t Types) Decoder(oid uint32, typmod int32, o Options) Decoder {
	d, isDerived := t.derived[oid]
	switch {
	case !isDerived:
		return scalarDecoder(oid, typmod, o)
	case d.isDomain:
		return t.Decoder(d.of, d.typmod, o) // a domain takes no modifier of its own
	case o.ArraysAsLists:
		return arrayDecoder(t.Decoder(d.of, typmod, o), d.delimiter)
	default:
		return printed()
	}
}

func scalarDecoder(oid uint32, typmod int32, o Options) Decoder {
	switch oid {
	case pgtype.BoolOID:
		return plain(record.Boolean, appendBool)
	case pgtype.Int2OID, pgtype.Int4OID:
		return plain(record.Int, appendInt)
	case pgtype.Int8OID, pgtype.OIDOID:
		return plain(record.BigInt, appendBigInt)
	case pgtype.Float4OID:
		return plain(record.Float, appendFloat)
	case pgtype.Float8OID:
		return plain(record.Double, appendDouble)
	case pgtype.NumericOID:
		return numericDecoder(typmod, o)
	case pgtype.DateOID:
		return plain(record.Date, appendDate)
	case pgtype.TimeOID:
		return plain(record.Time, appendTime)
	case pgtype.TimestampOID:
		return plain(record.Timestamp, appendTimestamp)
	case pgtype.TimestamptzOID:
		return plain(record.TimestampTZ, appendTimestampTZ)
	case pgtype.UUIDOID:
		return plain(record.UUID, appendUUID)
	case pgtype.ByteaOID:
		return plain(record.Binary, appendBytea)
	case pgtype.JSONOID, pgtype.JSONBOID:
		return plain(record.JSON, appendText)
	case pgtype.QCharOID:
		return plain(record.String, appendChar)
	case pgtype.TextOID, pgtype.VarcharOID, pgtype.BPCharOID, pgtype.NameOID:
		return plain(record.String, appendText)
	default:
		return printed()
	}
}

func printed() Decoder {
	return plain(record.String, appendText)
}

func plain(kind record.Kind, appendField func(record.Row, []byte) (record.Row, error)) Decoder {
	return Decoder{Type: record.Type{Kind: kind}, Append: appendField}
}

// pastTheValue ends the fix for a value that cannot be stored: the log keeps it after the row is mended.
const pastTheValue = "then, unless this is the first copy, run `varve resync` for the table. " +
	"Or add the column to the table's except_column_list"

func malformed(what string, text []byte) error {
	return fmt.Errorf("%s is not a valid %s", excerpt(text), what)
}

// excerpt quotes the start of a value, which may be huge, for an error message.
func excerpt(text []byte) string {
	const limit = 40
	if len(text) > limit {
		return fmt.Sprintf("%q...", text[:limit])
	}
	return fmt.Sprintf("%q", text)
}
