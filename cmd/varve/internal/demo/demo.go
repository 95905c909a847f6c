// Package demo shows Varve's main job with no set-up: it runs a small shop,
// captures its history, and asks about the past.
package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/varve-cdc/varve/config"
	"github.com/varve-cdc/varve/connectors"
	"github.com/varve-cdc/varve/engine"
	"github.com/varve-cdc/varve/internal/localpg"
	"github.com/varve-cdc/varve/internal/output"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

// scenePause keeps Ada's versions visibly apart in time.
const scenePause = 300 * time.Millisecond

// Options say where and how the demo runs.
type Options struct {
	Folder     string // gets the pipeline file and the warehouse
	NoPostgres bool   // generate the changes, even where PostgreSQL is installed
	Serve      bool   // keep the shop open, with the console, until the context ends
	Out        io.Writer

	// Program is what the user types to start Varve, and Command runs one of its
	// command lines. So each result is that of the command shown above it.
	Program string
	Command func(ctx context.Context, args []string) error

	// SQLCommand returns the engine's option of that name for a pipeline file. It returns nil in a build without SQL.
	SQLCommand func(pipelineFile string) []string
}

type demo struct {
	Options
	pipeline *config.Pipeline
	commit   func(context.Context, transaction) error
	styled   bool
}

// Run runs the demo. Whatever happens, it leaves no server behind.
func Run(ctx context.Context, options Options) error {
	lock, err := claimFolder(options.Folder)
	if err != nil {
		return err
	}
	defer lock.Close()
	d := &demo{
		Options: options, styled: output.IsTerminal(options.Out) && os.Getenv("NO_COLOR") == "" &&
			os.Getenv("TERM") != "dumb",
	}
	if d.pipeline, err = config.Load(d.pipelinePath()); err != nil {
		return err
	}
	if err := d.capture(ctx); err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	if d.Serve {
		return nil
	}
	return d.ask(ctx)
}

func (d *demo) pipelinePath() string { return filepath.Join(d.Folder, pipelineName) }

func (d *demo) capture(ctx context.Context) (err error) {
	d.heading("Varve keeps every version of every row. Here it follows a small shop.")
	s := newShop()
	server, err := d.openDatabase(ctx, s)
	if err != nil {
		return err
	}
	if server != nil {
		defer func() { err = errors.Join(err, server.close()) }()
	}
	if err := d.commit(ctx, s.opening()); err != nil {
		return err
	}
	if err := d.catchUp(ctx); err != nil {
		return err
	}
	d.say("Copied %d customers and %s orders into Iceberg tables. The shop opens:",
		customerCount, humanize.Comma(orderCount))
	transactions, err := d.play(ctx, s.story())
	if err != nil {
		return err
	}
	if err := d.catchUp(ctx); err != nil {
		return err
	}
	d.say("Read %d transactions from the log, Ada's and those of other customers.", transactions)
	if d.Serve {
		return d.serve(ctx, s)
	}
	return nil
}

// openDatabase returns nil where generated changes stand in for a server.
func (d *demo) openDatabase(ctx context.Context, s *shop) (*postgresShop, error) {
	reason := "PostgreSQL was not asked for"
	if !d.NoPostgres {
		server, err := startPostgres(ctx)
		switch {
		case err == nil:
			d.say("Started a throw-away PostgreSQL %d on %s.", server.server.Major, server.server.Address())
			spec.Of(d.pipeline).Sources["db"].Connector.(*connectors.Postgres).URL, d.commit = server.url(), server.commit
			return server, nil
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case errors.Is(err, localpg.ErrNotInstalled):
			reason = "No PostgreSQL server (14 or newer) is installed"
		default:
			d.say("%s", strings.ReplaceAll(err.Error(), "\n", "\n  "))
			reason = "PostgreSQL did not start"
		}
	}
	d.say("%s, so generated changes go through the same engine.", reason)
	generated := &generatedShop{tables: s.tables(), grown: make(chan struct{}, 1)}
	spec.Of(d.pipeline).Sources["db"] = spec.Source{
		SourceTraits: spec.SourceTraits{Kind: spec.Log}, Connector: &connectors.CustomSource{},
	}
	d.commit = generated.commit
	return nil, engine.SupplySource(d.pipeline, "db", generated)
}

// catchUp is varve run --once.
func (d *demo) catchUp(ctx context.Context) error {
	err := engine.Run(ctx, d.pipeline, engine.RunOptions{Once: true})
	return cmp.Or(ctx.Err(), err)
}

func (d *demo) play(ctx context.Context, story []scene) (transactions int, err error) {
	for _, scene := range story {
		select {
		case <-ctx.Done():
			return 0, ctx.Err()
		case <-time.After(scenePause):
		}
		for _, tx := range scene.transactions {
			if err := d.commit(ctx, tx); err != nil {
				return 0, err
			}
		}
		transactions += len(scene.transactions)
		d.say("  - %s.", scene.caption)
	}
	return transactions, nil
}

// starts collects the __START_AT of each version that it is given.
type starts struct {
	column   int
	instants []string
}

func (s *starts) Begin(columns []record.Column) error {
	s.column = record.ColumnIndex(columns, merge.StartColumn)
	return nil
}

func (s *starts) Row(row record.Row) error {
	s.instants = append(s.instants, record.Stamp(row.At(s.column).Int()).String())
	return nil
}

// question is a command line that the demo shows and runs.
type question struct {
	heading string
	args    []string
}

const adasOrders = "SELECT name, city, plan, count(*) AS orders, sum(total) AS spent " +
	"FROM customers c JOIN orders o ON o.customer = c.id WHERE c.id = 1 GROUP BY 1, 2, 3"

func (d *demo) ask(ctx context.Context) error {
	var ada starts
	if err := engine.History(ctx, d.pipeline, engine.HistoryOptions{Table: "customers", Where: "id = 1"},
		&ada); err != nil {
		return err
	}
	if len(ada.instants) != 4 {
		return fmt.Errorf("the demo made four versions of customer 1, and the history has %d", len(ada.instants))
	}
	opened := ada.instants[0]
	earlier := ada.instants[1]
	later := ada.instants[3]
	questions := []question{
		{
			"The database knew only the latest Ada. Varve has her whole timeline:", []string{"history",
				"customers", "--where", "id = 1"},
		},
		{
			"Her orders at the instant when she joined plus:", []string{
				"query", "orders", "--where", "customer = 1", "--as-of", earlier,
			},
		},
		{
			"The same query at the instant when she joined pro:", []string{
				"query", "orders", "--where", "customer = 1", "--as-of", later,
			},
		},
	}
	if d.SQLCommand(d.pipelinePath()) != nil {
		questions = append(questions,
			question{"SQL reads all its tables at one instant. Ada joined to her orders, as she joined plus:",
				[]string{"sql", "--as-of", earlier, adasOrders}},
			question{"The same join, as she joined pro:", []string{"sql", "--as-of", later, adasOrders}})
	}
	for _, question := range questions {
		d.heading("\n" + question.heading)
		fmt.Fprintf(d.Out, "%s\n\n", d.style(cyan, "$ "+d.commandLine(question.args...)))
		if err := d.Command(ctx, append(question.args, "-c", d.pipelinePath())); err != nil {
			return err
		}
	}
	d.heading("\nThe history stays in " + filepath.Join(d.Folder, "warehouse") +
		", for any engine that reads Iceberg. Try:")
	for _, args := range [][]string{
		{"tables"},
		{"history", "orders", "--where", "customer = 1"},
		{"diff", "customers", "--from", opened},
		{"query", "orders", "--where", "total > 300", "--format", "json"},
	} {
		fmt.Fprintln(d.Out, "  "+d.style(cyan, d.commandLine(args...)))
	}
	d.heading("\nTo watch the shop live, and move through its history in a browser:")
	fmt.Fprintln(d.Out, "  "+d.style(cyan, d.Program+" demo --serve"))
	d.heading("\nTo keep the history of your own database:")
	fmt.Fprintln(d.Out, "  "+d.style(cyan, d.Program+" init postgres://USER@HOST/DATABASE"))
	return nil
}

func (d *demo) commandLine(args ...string) string {
	return d.Program + " " + output.ShellWords(append(args, "-c", d.pipelinePath())...)
}

// Terminal styles.
const (
	bold = "1"
	cyan = "36"
)

func (d *demo) style(code, text string) string {
	text = output.VisibleLines(text)
	if !d.styled {
		return text
	}
	return "\x1b[" + code + "m" + text + "\x1b[0m"
}

func (d *demo) heading(text string) { fmt.Fprintln(d.Out, d.style(bold, text)) }

func (d *demo) say(format string, args ...any) {
	fmt.Fprintln(d.Out, "  "+output.VisibleLines(fmt.Sprintf(format, args...)))
}
