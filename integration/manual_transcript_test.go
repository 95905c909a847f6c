package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/varve-cdc/varve/internal/testenv"
)

// A transcript is a block in the language "console": commands behind "$ ", each followed by what it prints.
const transcriptFence = "```console\n"

// The test follows each page as a reader does, from top to bottom in an empty folder. It saves each block
// that comes after the words "as `NAME`:", and runs each transcript. Other blocks are not run.
func TestTheManualsTranscriptsAreWhatVarvePrints(t *testing.T) {
	pages := manual(t)
	if !strings.Contains(pages["../docs/tutorial.md"], transcriptFence) {
		t.Fatal("the tutorial has no transcript")
	}
	server := testenv.Postgres(t)
	programs := t.TempDir()
	guaranteeCheck(t, os.Symlink(testenv.VarveWithSQL(t), filepath.Join(programs, "varve")))
	searchPath := strings.Join([]string{programs, filepath.Dir(server.Bin("psql")), os.Getenv("PATH")},
		string(os.PathListSeparator))

	blocks := regexp.MustCompile("(?ms)(?:as `([^`\n]+)`:\n\n)?^```(\\w*)\n(.*?)^```")
	for path, page := range pages {
		if !strings.Contains(page, transcriptFence) {
			continue
		}
		t.Run(filepath.Base(path), func(t *testing.T) {
			p := &testenv.Pipeline{
				Dir: t.TempDir(),
				Env: []string{"PATH=" + searchPath, "PSQLRC=" + os.DevNull, "DATABASE_URL=" + server.NewDatabase(t).URL},
			}
			for _, block := range blocks.FindAllStringSubmatch(page, -1) {
				name, language, text := block[1], block[2], block[3]
				switch {
				case name != "":
					p.Write(t, name, text)
				case language == "console":
					replayTranscript(t, p, text)
				}
			}
		})
	}
}

func replayTranscript(t *testing.T, p *testenv.Pipeline, transcript string) {
	t.Helper()
	for _, entry := range regexp.MustCompile(`(?m)^\$ `).Split(transcript, -1)[1:] {
		line, want, _ := strings.Cut(entry, "\n")
		if folder, ok := strings.CutPrefix(line, "cd "); ok {
			p.Dir = filepath.Join(p.Dir, folder)
			continue
		}
		command := exec.CommandContext(t.Context(), "sh", "-c", line)
		command.Dir = p.Dir
		command.Env = append(os.Environ(), p.Env...)
		got, err := command.CombinedOutput()
		shouldFail := strings.Contains(want, "error: ")
		if (err != nil) != shouldFail || withoutWhatVaries(string(got)) != withoutWhatVaries(want) {
			t.Fatalf("%s ended with %v, and printed\n%s\nThe page shows\n%s", line, err, got, want)
		}
	}
}

// withoutWhatVaries blanks what differs between runs. A time from the clock starts a line of the log or has
// a fraction, unlike the times in the pages' data, which are compared.
func withoutWhatVaries(output string) string {
	varying := regexp.MustCompile(`(?m)^\d{4}-\S+Z|\d{4}-[\d-]+T[\d:]+\.\d+Z|(operation|took|from)=\S+|(files|warehouse) at \S+|--+`)
	return strings.Join(strings.Fields(varying.ReplaceAllString(output, "…")), " ")
}
