package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/config"
	"github.com/varve-cdc/varve/engine"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/output"
)

const instantHelp = "\n\nT is a timestamp or a date (UTC unless it names a zone), \"2h ago\", now, " +
	"or a value of the table's sequence."

func addFormatFlags(command *cobra.Command, options *output.Options) {
	command.Flags().StringVar(&options.Format, "format", "table", "the `FORMAT` of the rows: table, csv or json")
	command.Flags().BoolVar(&options.Raw, "raw", false,
		"print the exact text: shorten no value in a table, and in csv put no apostrophe before a formula")
}

// refuseEmpty refuses flags that were given with no value, as by a shell variable
// that is not set. Taking them as absent would answer another question.
func refuseEmpty(command *cobra.Command, names ...string) error {
	for _, name := range names {
		flag := command.Flags().Lookup(name)
		if flag == nil {
			continue
		}
		if text := strings.TrimSpace(flag.Value.String()); flag.Changed && (text == "" || text == "[]") {
			return fault.Usage("--%s is empty", name).Fix("give it a value, or leave it out")
		}
	}
	return nil
}

// printTable returns the RunE of a command that prints rows of the table that its argument names.
func (a *app) printTable(
	format *output.Options, read func(context.Context, *config.Pipeline, string, *slog.Logger, engine.RowWriter) error,
) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		if err := refuseEmpty(command, "columns"); err != nil {
			return err
		}
		return a.printRows(*format, func(p *config.Pipeline, logger *slog.Logger, out engine.RowWriter) error {
			return read(command.Context(), p, args[0], logger, out)
		})
	}
}

// printRows prints what read finds in the pipeline's targets.
func (a *app) printRows(
	options output.Options, read func(*config.Pipeline, *slog.Logger, engine.RowWriter) error,
) error {
	rows, err := output.New(a.stdout, options)
	if err != nil {
		return err
	}
	pipeline, err := config.LoadTargets(a.configPath)
	if err != nil {
		return err
	}
	logger := output.NewLogger(a.stderr)
	if err := cmp.Or(read(pipeline, logger, rows), rows.Flush()); err != nil {
		return err
	}
	warnOfChanges(rows, logger)
	return nil
}

// warnOfChanges says where what was printed is not the exact text.
func warnOfChanges(rows *output.Writer, logger *slog.Logger) {
	if n := rows.Formulas(); n > 0 {
		logger.Warn("an apostrophe was put before "+count(n, "value")+" that a spreadsheet would run as a formula",
			"fix", "for the exact text, add --raw")
	}
	if n := rows.Shortened(); n > 0 {
		logger.Warn("shortened "+count(n, "long value"),
			"fix", "for the whole text, add --raw, or use --format csv or json")
	}
}

// printLine prints text that may come from a database.
func printLine(to io.Writer, format string, args ...any) {
	fmt.Fprintln(to, output.VisibleLines(fmt.Sprintf(format, args...)))
}

// printFindings returns how many of the findings are problems.
func printFindings(to io.Writer, findings []capture.Finding) (problems int) {
	for _, finding := range findings {
		label := "warning"
		if finding.Severity == capture.Problem {
			label = "problem"
			problems++
		}
		printLine(to, "%s: %s", label, finding.Message)
		if finding.Fix != "" {
			printLine(to, "  fix: %s", strings.ReplaceAll(finding.Fix, "\n", "\n       "))
		}
	}
	return problems
}

func count[N int | int64](n N, thing string) string {
	return humanize.Comma(int64(n)) + " " + english.PluralWord(int(min(n, 2)), thing, "")
}
