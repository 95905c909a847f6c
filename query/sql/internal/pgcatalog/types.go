package pgcatalog

import (
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/varve-cdc/varve/record"
)

// Type is one of PostgreSQL's.
type Type struct {
	OID, ArrayOID uint32

	// Size is in bytes, or -1 where that varies.
	Size int16

	// Kind is the one that holds its values, or zero.
	Kind record.Kind

	name, sqlName, category string
}

// Types has those that a column is given first, and then those that only a parameter may have.
func Types() []Type {
	return []Type{
		{pgtype.BoolOID, pgtype.BoolArrayOID, 1, record.Boolean, "bool", "boolean", "B"},
		{pgtype.Int4OID, pgtype.Int4ArrayOID, 4, record.Int, "int4", "integer", "N"},
		{pgtype.Int8OID, pgtype.Int8ArrayOID, 8, record.BigInt, "int8", "bigint", "N"},
		{pgtype.Float4OID, pgtype.Float4ArrayOID, 4, record.Float, "float4", "real", "N"},
		{pgtype.Float8OID, pgtype.Float8ArrayOID, 8, record.Double, "float8", "double precision", "N"},
		{pgtype.NumericOID, pgtype.NumericArrayOID, -1, record.Decimal, "numeric", "numeric", "N"},
		{pgtype.TextOID, pgtype.TextArrayOID, -1, record.String, "text", "text", "S"},
		{pgtype.ByteaOID, pgtype.ByteaArrayOID, -1, record.Binary, "bytea", "bytea", "U"},
		{pgtype.UUIDOID, pgtype.UUIDArrayOID, 16, record.UUID, "uuid", "uuid", "U"},
		{pgtype.DateOID, pgtype.DateArrayOID, 4, record.Date, "date", "date", "D"},
		{pgtype.TimeOID, pgtype.TimeArrayOID, 8, record.Time, "time", "time without time zone", "D"},
		{pgtype.TimestampOID, pgtype.TimestampArrayOID, 8, record.Timestamp, "timestamp", "timestamp without time zone", "D"},
		{pgtype.TimestamptzOID, pgtype.TimestamptzArrayOID, 8, record.TimestampTZ, "timestamptz", "timestamp with time zone", "D"},
		{pgtype.JSONOID, pgtype.JSONArrayOID, -1, record.JSON, "json", "json", "U"},

		{pgtype.IntervalOID, pgtype.IntervalArrayOID, 16, 0, "interval", "interval", "T"},
		{pgtype.Int2OID, pgtype.Int2ArrayOID, 2, record.Int, "int2", "smallint", "N"},
		{pgtype.OIDOID, pgtype.OIDArrayOID, 4, record.BigInt, "oid", "oid", "N"},
		{pgtype.VarcharOID, pgtype.VarcharArrayOID, -1, record.String, "varchar", "character varying", "S"},
		{pgtype.BPCharOID, pgtype.BPCharArrayOID, -1, record.String, "bpchar", "character", "S"},
		{pgtype.NameOID, pgtype.NameArrayOID, 64, record.String, "name", "name", "S"},
		{pgtype.JSONBOID, pgtype.JSONBArrayOID, -1, record.JSON, "jsonb", "jsonb", "U"},
	}
}

// Carried returns the type as which values go to a client. PostgreSQL has no nanoseconds, and needs the arrays within
// an array to be of one length, so those go as JSON.
func Carried(t record.Type) record.Type {
	switch {
	case t.Kind == record.TimestampNS:
		return record.Type{Kind: record.Timestamp}
	case t.Kind == record.TimestampTZNS:
		return record.Type{Kind: record.TimestampTZ}
	case t.Kind != record.Array:
		return t
	case t.Element.Kind == record.Array:
		return record.Type{Kind: record.JSON}
	default:
		return record.Type{Kind: record.Array, Element: new(Carried(*t.Element))}
	}
}

// TypeOf returns the type of a column. One of no kind is text.
func TypeOf(t record.Type) Type {
	t = Carried(t)
	if t.Kind == record.Array {
		return TypeOf(*t.Element).array()
	}
	for _, known := range Types() {
		if known.Kind == t.Kind && t.Kind != 0 {
			return known
		}
	}
	return TypeOf(record.Type{Kind: record.String})
}

func (t Type) array() Type {
	return Type{OID: t.ArrayOID, Size: -1, Kind: record.Array, name: "_" + t.name, sqlName: t.sqlName + "[]", category: "A"}
}

// modifierHeader is added to every type's modifier.
const modifierHeader = 4

// Modifier returns a decimal's digits as PostgreSQL packs them, or -1.
func Modifier(t record.Type) int32 {
	if t = Carried(t); t.Kind == record.Array {
		t = *t.Element
	}
	if t.Kind != record.Decimal {
		return -1
	}
	return int32(t.Precision<<16|t.Scale) + modifierHeader
}
