// Command varve follows a database's log and keeps every version of every row.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/varve-cdc/varve/cmd/varve/internal/startup"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/output"
	"github.com/varve-cdc/varve/internal/version"
)

// The exit statuses.
const (
	exitDone = iota
	exitFailed
	exitUsage
	exitDifferent
)

func main() {
	startup.End()
	// A closed pipe then fails the write and does not kill the process, so
	// temporary files are removed and a daemon outlives the reader of its log.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	a := &app{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr}
	os.Exit(a.execute(untilSignal(), os.Args[1:]))
}

// untilSignal returns a context that the first signal ends. The second ends the process.
func untilSignal() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		cancel()
		<-signals
		os.Exit(exitFailed)
	}()
	return ctx
}

// app is what all subcommands share.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	configPath     string
	log            logFlags
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "varve",
		Short:         "Varve follows a database's log or a change feed, and keeps every version of every row",
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().StringVarP(&a.configPath, "config", "c", "varve.yaml", "the pipeline `FILE`")
	root.SetFlagErrorFunc(suggestFlag)
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, command := range commands {
			command.GroupID = title
			root.AddCommand(command)
		}
	}
	group("Start:", a.demoCommand(), a.initCommand())
	group("Capture:", a.checkCommand(), a.previewCommand(), a.runCommand(), a.statusCommand(), a.verifyCommand(),
		a.resyncCommand(), a.importCommand(), a.forgetCommand(), a.relocateCommand(), a.dropCommand())
	group("Read:", a.sqlCommand(), a.queryCommand(), a.historyCommand(), a.diffCommand(), a.tablesCommand(), a.gapsCommand(),
		a.serveCommand(), a.tokenCommand())
	root.AddCommand(a.versionCommand())
	return root
}

// execute runs a command line and returns its exit status.
func (a *app) execute(ctx context.Context, args []string) int {
	root := a.rootCommand()
	root.SetArgs(args)
	root.SetIn(a.stdin)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	understood := false
	root.PersistentPreRunE = func(command *cobra.Command, _ []string) error {
		understood = true
		if a.configPath == "" {
			return refuseEmpty(command, "config")
		}
		return nil
	}

	command, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil || errors.Is(err, output.ErrClosed):
		return exitDone
	case !understood:
		// Cobra repeats the argument that it refuses, which may be a misplaced URL.
		refusal := regexp.MustCompile(`(?s)\S*(://|password\s*=).*`).ReplaceAllString(err.Error(), "(a connection string)")
		err = fault.Usage("%s", refusal).Fix("see `%s --help`", command.CommandPath())
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		err = errors.New("interrupted")
	}
	if a.log.isJSON() {
		logFailure(a.stderr, err)
	} else {
		fmt.Fprintln(a.stderr, "error:", output.VisibleLines(err.Error()))
	}
	switch {
	case errors.Is(err, errDifferent):
		return exitDifferent
	case fault.IsUsage(err):
		return exitUsage
	default:
		return exitFailed
	}
}

// needs accepts exactly one argument, and names it where it is missing.
func needs(argument string) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		switch {
		case len(args) > 1:
			return fmt.Errorf("%s takes one %s, and was given %d arguments; put a value that holds spaces in quotes",
				command.Name(), argument, len(args))
		case len(args) == 0 || strings.TrimSpace(args[0]) == "":
			return fmt.Errorf("%s takes one %s, which is missing or empty", command.Name(), argument)
		default:
			return nil
		}
	}
}

// mayHave accepts one argument or none.
func mayHave(argument string) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		if len(args) == 0 {
			return nil
		}
		return needs(argument)(command, args)
	}
}
