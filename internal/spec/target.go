package spec

import (
	"time"

	"github.com/varve-cdc/varve/record"
)

// Target is one entry under targets. Exactly one field is set.
type Target struct {
	Iceberg *IcebergTarget
	SQL     *SQLTarget
	Kafka   *KafkaTarget
	Custom  *CustomTarget
	Console bool
	Memory  bool // a Go program supplies it
}

// KeepsRows reports whether a target has tables whose rows can be changed and read.
func (t Target) KeepsRows() bool { return t.Kafka == nil && !t.Console && !t.Memory }

// CustomTarget is a target of type custom, which keeps rows.
type CustomTarget struct {
	Supplied any // by a Go program, through the engine
}

// IcebergTarget is a target of type iceberg.
type IcebergTarget struct {
	Warehouse  string // a local folder or an s3:// URL; "" where a REST catalog chooses
	Catalog    IcebergCatalog
	Properties map[string]string // may hold secrets

	Layout IcebergLayout
	Tables map[record.Name]IcebergLayout // by the target's names, with what they inherit

	NoCompaction bool
	ReaderGrace  time.Duration // zero for the default
	TempDir      string        // where a file waits for its upload: the state folder

	Turn chan struct{} // shared by the target's flows, which each open it
}

// IcebergLayout is how a table's files are written.
type IcebergLayout struct {
	FormatVersion int
	CopyOnWrite   bool
	PartitionBy   []PartitionField
}

// PartitionField is a column and a transform, as Iceberg spells it: identity, month, bucket[16].
type PartitionField struct {
	Column, Transform string
}

// IcebergCatalog has at most one field set. With none, the catalog is a SQLite file in the warehouse.
type IcebergCatalog struct {
	SQL  *SQLCatalog
	REST *RESTCatalog
	Glue bool
}

// SQLCatalog is a catalog of type sql.
type SQLCatalog struct {
	PostgresURL string // may hold a password
	SQLitePath  string
	Name        string
}

// RESTCatalog is a catalog of type rest.
type RESTCatalog struct {
	URI, Warehouse, Prefix     string
	Token, Credential          string // secrets
	SigningName, SigningRegion string
	TokenURI, Scope            string
	Bookkeeping                string
}

// SQLTarget is a target of type postgres, mysql or sqlite.
type SQLTarget struct {
	Type    string // postgres, mysql or sqlite, however the file spells it
	URL     string // of a server; may hold a password
	Path    string // of a SQLite file
	TempDir string // where a large batch waits: the state folder
}

// KafkaTarget is a target of type kafka.
type KafkaTarget struct {
	KafkaCluster
	Format   string // json or debezium-json; empty where the flow decides
	Delivery string // exactly-once or at-least-once; empty where the trigger decides

	// Name begins the ids of its transactions. It is varve_<name>.
	Name string
}
