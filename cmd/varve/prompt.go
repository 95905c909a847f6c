package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/term"

	"github.com/varve-cdc/varve/internal/output"
	"github.com/varve-cdc/varve/query/sql"
	"github.com/varve-cdc/varve/query/sql/script"
)

const promptHelp = `End a statement with a semicolon. Tab completes a name, the arrows bring back earlier lines, and Ctrl-C cancels.
  SET varve.as_of = '2h ago';   choose the instant
  \d                            list the tables
  \d TABLE                      describe one
  \q                            quit`

const (
	firstPrompt = "varve> "
	laterPrompt = "    -> "
)

func (a *app) isInteractive() bool {
	in, ok := a.stdin.(*os.File)
	return ok && term.IsTerminal(int(in.Fd())) && output.IsTerminal(a.stdout)
}

// prompt runs what is typed, until the input ends.
func (a *app) prompt(ctx context.Context, session *sql.Session, runner *script.Runner, state string) error {
	// From here on, Ctrl-C ends a statement and not the program.
	signal.Reset(os.Interrupt)
	keys := &keyboard{File: a.stdin.(*os.File)}
	editor := term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{keys, a.stdout}, firstPrompt)
	editor.History = openHistory(state)
	names, _ := session.Names(ctx) // A query reports what is wrong with the target.
	editor.AutoCompleteCallback = completer{editor: editor, words: append(names, sqlKeywords()...)}.complete
	fmt.Fprintln(a.stdout, `Type \? for help.`)
	typed := ""
	for ctx.Err() == nil {
		editor.SetPrompt(firstPrompt)
		if typed != "" {
			editor.SetPrompt(laterPrompt)
		}
		line, err := keys.readLine(ctx, editor)
		command := strings.TrimSuffix(strings.TrimSpace(line), ";")
		switch {
		case errors.Is(err, errLineDropped):
			typed = ""
			continue
		case errors.Is(err, io.EOF) || command == `\q` || typed == "" && (command == "quit" || command == "exit"):
			return nil
		case err != nil:
			return err
		case typed == "" && (strings.HasPrefix(command, `\`) || command == "help"):
			line = a.backslashCommand(command)
		}
		if typed += line + "\n"; script.IsComplete(typed) {
			a.runTyped(ctx, runner, typed)
			typed = ""
		}
	}
	return nil
}

// backslashCommand returns the statement that stands for one of psql's commands, or prints the help.
func (a *app) backslashCommand(command string) string {
	name, table, _ := strings.Cut(command, " ")
	switch {
	case name != `\d` && name != `\dt`:
		fmt.Fprintln(a.stdout, promptHelp)
		return ""
	case table == "":
		return "SHOW TABLES;"
	default:
		return "SELECT column_name, lower(column_type) AS type FROM (DESCRIBE " + table + ");"
	}
}

func (a *app) runTyped(ctx context.Context, runner *script.Runner, text string) {
	// A cursor outlives its statement, so the context ends only at an interrupt.
	ctx, cancel := context.WithCancel(ctx)
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, os.Interrupt)
	go func() {
		if _, interrupted := <-interrupts; interrupted {
			cancel()
		}
	}()
	err := runner.Run(ctx, text)
	signal.Stop(interrupts)
	close(interrupts)
	if errors.Is(err, context.Canceled) {
		err = errors.New("interrupted")
	}
	if err != nil {
		fmt.Fprintln(a.stderr, "error:", output.VisibleLines(placeSQLError(err, "", text).Error()))
	}
}

var errLineDropped = errors.New("the line was dropped")

// keyboard has Ctrl-C drop the line. The editor would take it for the end of the input.
type keyboard struct {
	*os.File
	dropped bool
}

func (k *keyboard) Read(to []byte) (int, error) {
	const controlC, clearAndEnter = 3, "\x05\x15\r" // to the end, erase to the start, and enter
	n, err := k.File.Read(to)
	if slices.Contains(to[:n], controlC) {
		k.dropped = true
		n = copy(to, clearAndEnter)
	}
	return n, err
}

// readLine has the terminal in raw mode only while it reads, so that results print and Ctrl-C signals as usual.
func (k *keyboard) readLine(ctx context.Context, editor *term.Terminal) (string, error) {
	descriptor := int(k.Fd())
	usual, err := term.MakeRaw(descriptor)
	if err != nil {
		return "", err
	}
	defer func() { _ = term.Restore(descriptor, usual) }() // The terminal has gone.
	if width, height, err := term.GetSize(descriptor); err == nil && width > 0 {
		_ = editor.SetSize(width, height) // A write fails later too.
	}
	type typed struct {
		line string
		err  error
	}
	entered := make(chan typed, 1)
	k.dropped = false
	go func() { // It ends with the line, or with the program.
		line, err := editor.ReadLine()
		entered <- typed{line, err}
	}()
	select {
	case <-ctx.Done():
		return "", io.EOF
	case got := <-entered:
		if k.dropped {
			return "", errLineDropped
		}
		return got.line, got.err
	}
}

func sqlKeywords() []string {
	return strings.Fields(`SELECT DISTINCT FROM WHERE JOIN LEFT USING GROUP ORDER HAVING LIMIT WITH UNION EXCEPT BETWEEN PARTITION
		DESCRIBE EXPLAIN SHOW TABLES CACHE UNCACHE TABLE DECLARE RESET varve.as_of as_of(`)
}

type completer struct {
	editor *term.Terminal
	words  []string
}

// complete extends the word before the cursor as far as all that fit agree, and lists them if that is no further.
func (c completer) complete(line string, cursor int, key rune) (_ string, _ int, handled bool) {
	if key != '\t' {
		return "", 0, false
	}
	isPart := func(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune(`_."`, r) }
	begun := line[len(strings.TrimRightFunc(line[:cursor], isPart)):cursor]
	fitting := c.beginningWith(begun)
	if dot := strings.LastIndexByte(begun, '.'); fitting == nil && dot >= 0 { // It may be a column after an alias.
		begun = begun[dot+1:]
		fitting = c.beginningWith(begun)
	}
	if begun == "" || fitting == nil {
		return line, cursor, true
	}
	common := []rune(fitting[0])
	for _, word := range fitting {
		for !strings.HasPrefix(strings.ToLower(word), strings.ToLower(string(common))) {
			common = common[:len(common)-1]
		}
	}
	completed := string(common)
	if len(completed) <= len(begun) && len(fitting) > 1 {
		fmt.Fprintln(c.editor, output.VisibleLines(strings.Join(fitting[:min(len(fitting), 40)], "  ")))
		return line, cursor, true
	}
	start := cursor - len(begun)
	return line[:start] + completed + line[cursor:], start + len(completed), true
}

func (c completer) beginningWith(begun string) (fitting []string) {
	for _, word := range c.words {
		if strings.HasPrefix(strings.ToLower(word), strings.ToLower(begun)) && !strings.ContainsFunc(word, unicode.IsControl) {
			fitting = append(fitting, word)
		}
	}
	return fitting
}
