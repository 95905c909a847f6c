package main

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/varve-cdc/varve/cmd/varve/internal/demo"
	"github.com/varve-cdc/varve/internal/output"
)

func (a *app) demoCommand() *cobra.Command {
	options := demo.Options{Out: a.stdout, Program: program(), Command: func(ctx context.Context, args []string) error {
		root := (&app{stdin: a.stdin, stdout: a.stdout, stderr: a.stderr}).rootCommand()
		root.SetArgs(args)
		return root.ExecuteContext(ctx)
	}}
	options.SQLCommand = a.sqlChildCommand
	command := &cobra.Command{
		Use:   "demo",
		Short: "Capture a small shop and ask about its past, with no set-up",
		Long: "Capture a small shop and ask about its past, with no set-up.\n\n" +
			"It starts a throw-away PostgreSQL, or generates the changes where none is installed, " +
			"and leaves a warehouse to query.",
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := refuseEmpty(command, "dir"); err != nil {
				return err
			}
			return demo.Run(command.Context(), options)
		},
	}
	command.Flags().StringVar(&options.Folder, "dir", "varve-demo",
		"the `FOLDER` for the pipeline file and the warehouse")
	command.Flags().BoolVar(&options.NoPostgres, "no-postgres", false, "generate the changes, and start no server")
	command.Flags().BoolVar(&options.Serve, "serve", false, "keep the shop running, and serve the console until Ctrl-C")
	return command
}

// program returns what the user typed to start Varve. Under go run, that is not
// the binary's own path, which is in a folder of the go command's.
func program() string {
	folder := filepath.Dir(os.Args[0])
	if strings.Contains(folder, "go-build") || len(filepath.Base(folder)) > 64 && strings.HasSuffix(folder, "-d") {
		if _, err := os.Stat("cmd/varve/main.go"); err == nil {
			return "go run ./cmd/varve"
		}
	}
	return output.ShellWords(os.Args[0])
}
