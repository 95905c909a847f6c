package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/varve-cdc/varve/config"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/output"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/query/sql"
	"github.com/varve-cdc/varve/query/sql/driver"
	"github.com/varve-cdc/varve/query/sql/script"
)

// sqlFlags are those of the command sql.
type sqlFlags struct {
	asOf, target, file string
	strict             bool
	format             output.Options
}

func (a *app) sqlCommand() *cobra.Command {
	var flags sqlFlags
	command := &cobra.Command{
		Use:   "sql [QUERY]",
		Short: "Run SQL over the history, at any instant",
		Long: "Run SQL over the history, at any instant. With neither QUERY nor a file, it reads standard input, or gives a prompt.\n\n" +
			"A table's name stands for its rows at the instant, orders__history for all versions, " +
			"and as_of('orders', T) for its rows at another instant." + instantHelp,
		Example: `  varve sql --as-of "2h ago" "SELECT city, sum(total) FROM orders JOIN users ON users.id = user_id GROUP BY 1"`,
		Args:    mayHave("QUERY"),
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) > 0 && flags.file != "" {
				return fault.Usage("sql takes a QUERY or a file, and was given both").Fix("leave out one")
			}
			return a.runSQL(command.Context(), flags, args)
		},
	}
	set := command.Flags()
	set.Var(onceFlag{&flags.asOf}, "as-of", "read the tables as they were at `T`")
	set.VarP(onceFlag{&flags.file}, "file", "f", "run the statements or the script in `FILE`; - is standard input")
	set.Var(onceFlag{&flags.target}, "target", "read the tables of this `TARGET`, and not of the first that has each")
	set.BoolVar(&flags.strict, "strict", false, "fail where the instant is in a gap, or past a table's progress")
	addFormatFlags(command, &flags.format)
	return command
}

func (a *app) runSQL(ctx context.Context, flags sqlFlags, args []string) error {
	open := sqlDriver()
	if open == nil {
		return driver.ErrMissing
	}
	if _, err := output.New(io.Discard, flags.format); err != nil {
		return err
	}
	pipeline, err := config.LoadForSQL(a.configPath)
	if err != nil {
		return err
	}
	service, err := sql.NewService(spec.Of(pipeline), open, nil)
	if err != nil {
		return err
	}
	defer service.Close()
	printer := &resultPrinter{app: a, format: flags.format, logger: output.NewLogger(a.stderr)}
	options := sql.SessionOptions{
		Target: flags.target, Settings: map[string]string{sql.AsOfSetting: flags.asOf},
		Notice: func(message string) { printer.logger.Warn(message) },
	}
	if flags.strict {
		options.Settings[sql.IncompleteSetting] = "error"
	}
	session, err := service.Connect(ctx, options)
	if err != nil {
		return placeSQLError(err, "", "")
	}
	defer session.Close()
	runner := script.NewRunner(session, printer.print)
	if len(args) == 0 && flags.file == "" && a.isInteractive() {
		return a.prompt(ctx, session, runner, spec.Of(pipeline).State)
	}
	text, err := a.sqlText(flags.file, args)
	if err != nil {
		return err
	}
	return placeSQLError(runner.Run(ctx, text), flags.file, text)
}

// sqlText returns the argument, or what is in a file or on standard input.
func (a *app) sqlText(file string, args []string) (_ string, err error) {
	var data []byte
	switch {
	case len(args) > 0:
		data = []byte(args[0])
	case file == "" || file == "-":
		data, err = io.ReadAll(a.stdin)
	default:
		data, err = os.ReadFile(file)
	}
	if err != nil {
		return "", fault.Usage("%w", err).Fix("give -f a file that you may read")
	}
	data, _, err = transform.Bytes(encoding.BOMOverride(transform.Nop), data)
	switch {
	case err != nil || !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0:
		return "", fault.Usage("the SQL is not UTF-8 text, nor UTF-16 with a byte order mark").Fix("save it as UTF-8")
	case sql.Split(string(data)) == nil:
		return "", fault.Usage("there is no statement to run").Fix(`give one, as in varve sql "SHOW TABLES"`)
	}
	return string(data), nil
}

// resultPrinter prints one result after another.
type resultPrinter struct {
	app     *app
	format  output.Options
	logger  *slog.Logger
	printed bool
}

func (p *resultPrinter) print(result *sql.Result) error {
	if p.printed && !strings.EqualFold(p.format.Format, "json") {
		fmt.Fprintln(p.app.stdout)
	}
	p.printed = true
	rows, err := output.New(p.app.stdout, p.format)
	if err != nil {
		return err
	}
	if err := rows.Begin(result.DistinctColumns()); err != nil {
		return err
	}
	if err := cmp.Or(result.Each(rows.Row), rows.Flush()); err != nil {
		return err
	}
	warnOfChanges(rows, p.logger)
	return nil
}

// placeSQLError gives the error of a statement its SQLSTATE, and shows the line at fault.
func placeSQLError(err error, file, text string) error {
	failure, ok := errors.AsType[*sql.Error](err)
	if !ok {
		return err
	}
	message := fmt.Sprintf("%s (SQLSTATE %s)", failure.Message, failure.Code)
	if offset := failure.Offset; offset >= 0 && offset <= len(text) && text != "" {
		start := strings.LastIndexByte(text[:offset], '\n') + 1
		number := strings.Count(text[:offset], "\n") + 1
		column := utf8.RuneCountInString(text[start:offset]) + 1
		place := fmt.Sprintf("line %d, column %d", number, column)
		if file != "" && file != "-" {
			place = fmt.Sprintf("%s:%d:%d", file, number, column)
		}
		message = place + ": " + message
		if !failure.IsSignal {
			line, _, _ := strings.Cut(text[start:], "\n")
			message += pointInto(line, column)
		}
	}
	if failure.IsMistake() {
		return fault.Usage("%s", message).Fix("%s", failure.Fix)
	}
	return fault.Errorf("%s", message).Fix("%s", failure.Fix)
}

// pointInto returns the part of a line that is around a column, and below it a mark.
func pointInto(line string, column int) string {
	const reach = 60
	characters := []rune(strings.NewReplacer("\t", " ", "\r", "").Replace(line))
	at := min(column-1, len(characters))
	from := max(0, at-reach)
	shown := string(characters[from:min(len(characters), at+reach)])
	return "\n  " + shown + "\n  " + strings.Repeat(" ", at-from) + "^"
}
