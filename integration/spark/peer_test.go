package spark

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"

	"github.com/varve-cdc/varve/internal/testenv"
)

func TestPeerSparkWritesTheTablesOfTheTextCases(t *testing.T) {
	testenv.SkipUnlessPeers(t)
	spark := startSpark(t)
	datadriven.Walk(t, casesFolder, func(t *testing.T, path string) { runFile(t, path, spark) })
}

// sparkMetadata is the column in which Spark keeps each row's sequence. Varve keeps that in its state.
const sparkMetadata = "__spark_autocdc_metadata"

// sparkRunner is a JVM that runs testdata/java/RunPipelines.java.
type sparkRunner struct {
	folders io.Writer
	answers *bufio.Reader
	log     string
}

func startSpark(t *testing.T) *sparkRunner {
	java := testenv.Program(t, "peer-autocdc", "java")
	dir := t.TempDir()
	classPath := filepath.Join(filepath.Dir(java), "..", "jars", "*") + string(filepath.ListSeparator) + dir
	compile := exec.CommandContext(t.Context(), testenv.Program(t, "peer-autocdc", "javac"), "-proc:none", "-cp", classPath,
		"-d", dir, "testdata/java/MemoryCatalog.java", "testdata/java/RunPipelines.java")
	if said, err := compile.CombinedOutput(); err != nil {
		t.Fatalf("javac: %v\n%s", err, said)
	}

	command := exec.CommandContext(t.Context(), java, "-cp", classPath, "-Xmx2G", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1",
		"-XX:ReservedCodeCacheSize=240M", "-Djava.io.tmpdir="+dir, "-Dfile.encoding=UTF-8", "-Duser.timezone=UTC",
		"--add-opens=java.base/java.nio=ALL-UNNAMED", "--add-opens=java.base/sun.nio.ch=ALL-UNNAMED",
		"--add-opens=java.base/sun.util.calendar=ALL-UNNAMED", "RunPipelines")
	command.Dir = dir
	command.Env = append(os.Environ(), "SPARK_LOCAL_IP=127.0.0.1", "SPARK_LOCAL_HOSTNAME=localhost")
	log, err := os.Create(filepath.Join(dir, "spark.log"))
	must(t, err)
	command.Stderr = log
	folders, err := command.StdinPipe()
	must(t, err)
	answers, err := command.StdoutPipe()
	must(t, err)
	must(t, command.Start())
	t.Cleanup(func() {
		_ = command.Wait() // The end of the test's context has killed it.
		_ = log.Close()
	})
	return &sparkRunner{folders: folders, answers: bufio.NewReader(answers), log: log.Name()}
}

func (*sparkRunner) name() string { return "spark" }

func (s *sparkRunner) run(t *testing.T, p *pipeline) (table, error) {
	sparkTypes := map[string]string{"timestamptz": "timestamp", "timestamp": "timestamp_ntz"}
	var columns []string
	for _, c := range p.columns {
		columns = append(columns, fmt.Sprintf("`%s` %s", c.name, cmp.Or(sparkTypes[c.dataType], c.dataType)))
	}
	p.write(t, "columns.ddl", strings.Join(columns, ", "))
	fmt.Fprintln(s.folders, p.dir)

	line, err := s.answers.ReadBytes('\n')
	if err != nil {
		said, _ := os.ReadFile(s.log)
		t.Fatalf("Spark gave no answer: %v\n%s", err, said)
	}
	var answer struct {
		Columns []string
		Rows    []string
		Error   string
	}
	must(t, json.Unmarshal(line, &answer))
	if answer.Error != "" {
		return table{}, refusal(t, answer.Error)
	}
	written := table{columns: slices.DeleteFunc(answer.Columns, func(name string) bool { return name == sparkMetadata })}
	for _, text := range answer.Rows {
		var row testenv.Row
		must(t, json.Unmarshal([]byte(text), &row))
		written.rows = append(written.rows, row)
	}
	return written, nil
}

// refusal returns the innermost of the error conditions that a message of Spark's names, since the rest has ids.
func refusal(t *testing.T, message string) error {
	conditions := regexp.MustCompile(`\[([A-Z][A-Z_.0-9]+)\] `).FindAllStringSubmatch(message, -1)
	if conditions == nil {
		t.Fatalf("Spark failed: %s", message)
	}
	return errors.New(conditions[len(conditions)-1][1])
}
