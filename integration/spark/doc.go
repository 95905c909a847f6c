// Package spark holds Auto CDC to Apache Spark's own. Its text cases have the tables that Spark wrote, so the
// comparison needs no Spark. testdata/README.md has their format.
package spark
