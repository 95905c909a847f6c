package sparksql

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/varve-cdc/varve/internal/testenv"
)

// spark is a JVM that runs testdata/RunQueries.java.
type spark struct {
	statements *json.Encoder
	answers    *bufio.Reader
	log        string
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startSpark(t *testing.T) *spark {
	java := testenv.Program(t, "peer-autocdc", "java")
	source, err := filepath.Abs("testdata/RunQueries.java")
	must(t, err)
	dir := t.TempDir()
	command := exec.CommandContext(t.Context(), java, "-cp", filepath.Join(filepath.Dir(java), "..", "jars", "*"),
		"-Xmx1G", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:ReservedCodeCacheSize=240M",
		"-Djava.io.tmpdir="+dir, "-Dfile.encoding=UTF-8", "-Duser.timezone=UTC",
		"--add-opens=java.base/java.nio=ALL-UNNAMED", "--add-opens=java.base/sun.nio.ch=ALL-UNNAMED",
		"--add-opens=java.base/sun.util.calendar=ALL-UNNAMED", source)
	command.Dir = dir
	command.Env = append(os.Environ(), "SPARK_LOCAL_IP=127.0.0.1", "SPARK_LOCAL_HOSTNAME=localhost")
	log, err := os.Create(filepath.Join(dir, "spark.log"))
	must(t, err)
	command.Stderr = log
	statements, err := command.StdinPipe()
	must(t, err)
	answers, err := command.StdoutPipe()
	must(t, err)
	must(t, command.Start())
	t.Cleanup(func() {
		_ = command.Wait() // The end of the test's context has killed it.
		_ = log.Close()
	})
	return &spark{statements: json.NewEncoder(statements), answers: bufio.NewReader(answers), log: log.Name()}
}

// query returns the rows as Spark's shell prints them, or Spark's error.
func (s *spark) query(t *testing.T, statement string) ([]string, error) {
	must(t, s.statements.Encode(statement))
	line, err := s.answers.ReadBytes('\n')
	if err != nil {
		said, _ := os.ReadFile(s.log)
		t.Fatalf("Spark gave no answer: %v\n%s", err, said)
	}
	var answer struct {
		Rows  []string
		Error string
	}
	must(t, json.Unmarshal(line, &answer))
	if answer.Error != "" {
		return nil, errors.New(answer.Error)
	}
	return answer.Rows, nil
}

// selectOne selects from a table of one row, which Spark does while it plans, without starting a job.
func (s *spark) selectOne(t *testing.T, expression string) (string, error) {
	rows, err := s.query(t, "SELECT "+expression+" FROM VALUES (0)")
	if err != nil || len(rows) != 1 {
		return "", fmt.Errorf("%d rows: %w", len(rows), err)
	}
	return rows[0], nil
}

// answer returns an expression's type and text, as the text cases spell them.
func (s *spark) answer(t *testing.T, expression string) string {
	row, err := s.selectOne(t, fmt.Sprintf("to_json(named_struct('type', typeof(%s), 'text', CAST((%[1]s) AS string)))", expression))
	if err != nil {
		return "error"
	}
	var answer struct {
		Type string
		Text *string
	}
	must(t, json.Unmarshal([]byte(row), &answer))
	return spellAnswer(answer.Type, answer.Text)
}

func spellAnswer(typeName string, text *string) string {
	if text == nil {
		return typeName + " NULL"
	}
	return typeName + " " + strconv.Quote(*text)
}
