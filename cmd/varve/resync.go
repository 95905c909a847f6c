package main

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/varve-cdc/varve/engine"
	"github.com/varve-cdc/varve/internal/progress"
)

func (a *app) resyncCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "resync [TABLE]",
		Short: "Copy a table, or all, again, and keep the history",
		Long: "Copy a table, or all, again, and keep the history.\n\nOnly what differs is stored. It also takes a flow past a lost slot or a purged log, " +
			"and brings back a suspended table. If the daemon is running, that does the job.",
		Args: mayHave("TABLE"),
		RunE: func(command *cobra.Command, args []string) error {
			pipeline, err := a.loadWithBudget()
			if err != nil {
				return err
			}
			display := progress.New(a.stderr)
			options := engine.ResyncOptions{Table: cmp.Or(args...), Logger: display.Logger(), Progress: showOn(display)}
			err = engine.Resync(command.Context(), pipeline, options)
			if display.Close(); err == nil {
				printLine(a.stdout, "Copied %s again.", cmp.Or(options.Table, "the tables"))
			}
			return err
		},
	}
}
