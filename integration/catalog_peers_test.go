package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/varve-cdc/varve/internal/testenv"
)

func onlyFile(t *testing.T, pattern string) string {
	t.Helper()
	found, err := filepath.Glob(pattern)
	if err != nil || len(found) == 0 {
		t.Fatalf("nothing is at %s: %v", pattern, err)
	}
	return found[0]
}

func icebergRuntime(t *testing.T) string {
	java := testenv.Program(t, "peer-iceberg", "java")
	return onlyFile(t, filepath.Join(filepath.Dir(java), "..", "jars", "iceberg-spark-runtime-*.jar"))
}

func sparkReader(t *testing.T, daemon *served) catalogReader {
	python := testenv.Program(t, "peer-spark", "python")
	settings := strings.NewReplacer("http://127.0.0.1:7420", daemon.url, "TOKEN", daemon.token).
		Replace(guaranteeExample(t, "conf"))
	script, err := filepath.Abs("testdata/read_catalog_spark.py")
	guaranteeCheck(t, err)
	command := exec.CommandContext(t.Context(), python, "-X", "utf8", script, icebergRuntime(t), settings,
		"varve.public.every")
	command.Dir = t.TempDir()
	command.Env = append(os.Environ(), "JAVA_HOME="+filepath.Join(filepath.Dir(python), "..", "lib", "jvm"),
		"PYSPARK_PYTHON="+python, "SPARK_LOCAL_IP=127.0.0.1", "SPARK_LOCAL_HOSTNAME=localhost")
	return lineReader(t, command)
}

// javaReader takes Hadoop's file system from Spark's jars.
func javaReader(t *testing.T, daemon *served) catalogReader {
	spark := filepath.Dir(testenv.Program(t, "peer-spark", "python"))
	jars := onlyFile(t, filepath.Join(spark, "..", "lib", "python3*", "site-packages", "pyspark", "jars"))
	return lineReader(t, exec.CommandContext(t.Context(), testenv.Program(t, "peer-iceberg", "java"),
		"-cp", icebergRuntime(t)+string(filepath.ListSeparator)+filepath.Join(jars, "*"),
		"-XX:TieredStopAtLevel=1", "-Dfile.encoding=UTF-8", "-Dorg.apache.logging.log4j.level=OFF",
		"testdata/ReadCatalog.java", daemon.url+"/iceberg", daemon.token, "public.every"))
}

// Guarantee 6.
func TestPeerSparkAndJavaFollowATableThroughTheDaemonsCatalog(t *testing.T) {
	testenv.SkipUnlessPeers(t)
	for name, warehouse := range map[string]string{"format 2": "", "format 3": "./warehouse, format_version: 3"} {
		t.Run(name, func(t *testing.T) {
			f := startEveryTypeFlow(t, warehouse)
			f.expectFollowedBy(map[string]catalogReader{"Spark": sparkReader(t, f.daemon), "Java": javaReader(t, f.daemon)})
		})
	}
}

func duckDBReader(t *testing.T, daemon *served) catalogReader {
	attach := strings.NewReplacer("http://127.0.0.1:7420", daemon.url, "…", daemon.token).
		Replace(guaranteeExample(t, "duckdb"))
	script, err := filepath.Abs("testdata/read_catalog_duckdb.py")
	guaranteeCheck(t, err)
	command := exec.CommandContext(t.Context(), testenv.Program(t, "peer-duckdb", "python"), "-X", "utf8", script, attach,
		"varve.public.every")
	command.Dir = t.TempDir()
	return lineReader(t, command)
}

// Guarantee 6.
func TestPeerDuckDBFollowsATableThroughTheDaemonsCatalog(t *testing.T) {
	testenv.SkipUnlessPeers(t)
	for name, warehouse := range map[string]string{"format 2": "", "format 3": "./warehouse, format_version: 3"} {
		t.Run(name, func(t *testing.T) {
			f := startEveryTypeFlow(t, warehouse)
			f.expectFollowedBy(map[string]catalogReader{"DuckDB": duckDBReader(t, f.daemon)})
		})
	}
}

// flinkReader has Hadoop's client beside Iceberg's runtime, which needs its file system.
func flinkReader(t *testing.T, daemon *served) catalogReader {
	python := testenv.Program(t, "peer-flink", "python")
	create := strings.NewReplacer("http://127.0.0.1:7420", daemon.url, "TOKEN", daemon.token).
		Replace(guaranteeExample(t, "flink"))
	script, err := filepath.Abs("testdata/read_catalog_flink.py")
	guaranteeCheck(t, err)
	jars := filepath.Join(filepath.Dir(testenv.Program(t, "peer-flink-iceberg", "java")), "..", "jars", "*")
	command := exec.CommandContext(t.Context(), python, "-X", "utf8", script, create, "varve.`public`.`every`")
	command.Dir = t.TempDir()
	command.Env = append(os.Environ(), "JAVA_HOME="+filepath.Join(filepath.Dir(python), "..", "lib", "jvm"),
		"JVM_ARGS=-XX:TieredStopAtLevel=1", "FLINK_LOG_DIR="+command.Dir, "HADOOP_CLASSPATH="+jars)
	return lineReader(t, command)
}

// Guarantee 6.
func TestPeerFlinkFollowsATableThroughTheDaemonsCatalog(t *testing.T) {
	testenv.SkipUnlessPeers(t)
	f := startEveryTypeFlow(t, "")
	f.expectFollowedBy(map[string]catalogReader{"Flink": flinkReader(t, f.daemon)})
}

// Guarantee 6, without the daemon's catalog.
func TestPeerTrinoReadsThroughACatalogInPostgres(t *testing.T) {
	testenv.SkipUnlessPeers(t)
	catalog := testenv.Postgres(t).NewDatabase(t)
	catalog.Exec(t, "CREATE ROLE trino LOGIN PASSWORD 'secret' IN ROLE pg_read_all_data")
	f := startEveryTypeFlow(t, fmt.Sprintf("./warehouse, catalog: {type: sql, uri: %q}", catalog.URL))
	trino := testenv.Trino(t, testenv.TrinoConnector{Name: "varve", Properties: strings.Join([]string{
		"connector.name=iceberg", "iceberg.catalog.type=jdbc", "iceberg.jdbc-catalog.catalog-name=varve",
		"iceberg.jdbc-catalog.driver-class=org.postgresql.Driver",
		"iceberg.jdbc-catalog.connection-url=jdbc:postgresql://" + catalog.Server.Address() + "/" + catalog.Name,
		"iceberg.jdbc-catalog.connection-user=trino", "iceberg.jdbc-catalog.connection-password=secret",
		"iceberg.jdbc-catalog.default-warehouse-dir=file://" + t.TempDir(),
	}, "\n")})
	readers := map[string]catalogReader{"Trino": trinoReader(t, trino)}
	first := f.Rows(t, "history", "public.every")[0].Time(t, "__START_AT")
	f.exec("UPDATE every SET turn = 1 WHERE id % 2 = 0")
	var changed []testenv.Row
	f.daemon.Await(t, "the update", func() bool {
		changed = f.Rows(t, "history", "public.every", "--where", "turn = 1")
		return len(changed) > 0
	})
	f.expectIn(readers, question{at: first})
	f.expectIn(readers, question{at: changed[0].Time(t, "__START_AT")})
}
