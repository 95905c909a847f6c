// Package sparksql holds Spark's dialect of expressions to a running Apache Spark.
package sparksql
