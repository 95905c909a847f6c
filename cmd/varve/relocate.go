package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/varve-cdc/varve/config"
	"github.com/varve-cdc/varve/engine"
	"github.com/varve-cdc/varve/internal/output"
)

func (a *app) relocateCommand() *cobra.Command {
	var yes bool
	command := &cobra.Command{
		Use:   "relocate",
		Short: "Make a warehouse that was moved or copied usable where it is now",
		Long: "Make a warehouse that was moved or copied usable where the pipeline file now says it is.\n\n" +
			"Without --yes it only checks that every file is there, and says what it would do. " +
			"It never touches the original, and may be interrupted and run again.",
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			pipeline, err := config.LoadTargets(a.configPath)
			if err != nil {
				return err
			}
			tables := 0
			err = engine.Relocate(command.Context(), pipeline, engine.RelocateOptions{
				DryRun: !yes, Logger: output.NewLogger(a.stderr),
				Report: func(target string, r engine.Relocation) {
					printRelocation(a.stdout, target, r)
					tables += len(r.Tables)
				},
			})
			switch {
			case err != nil:
			case tables == 0:
				printLine(a.stdout, "There is nothing to relocate.")
			case yes:
				printLine(a.stdout, "Relocated %s.", count(tables, "table"))
			default:
				printLine(a.stdout, "Nothing was changed. To relocate %s, run `varve relocate --yes`.", count(tables, "table"))
			}
			return err
		},
	}
	command.Flags().BoolVarP(&yes, "yes", "y", false, "relocate, and do not only say what would be done")
	return command
}

func printRelocation(to io.Writer, target string, r engine.Relocation) {
	if r.Served {
		printLine(to, "Target %s is left out: its REST catalog says where each table is, and writes the metadata.", target)
	}
	from := ""
	for _, table := range r.Tables {
		if table.From != from {
			from = table.From
			printLine(to, "Target %s names the files at %s", target, from)
			printLine(to, "and has all of those files at %s", r.To)
		}
		printLine(to, "  %s: %s", table.Name, count(table.DataFiles, "data file"))
		if table.Expired > 0 {
			printLine(to, "    without %s whose files are gone; no row is missing", count(table.Expired, "earlier snapshot"))
		}
	}
	if len(r.Tables) == 0 {
		return
	}
	for _, name := range r.Others {
		printLine(to, "  %s is not Varve's, and goes on naming the files where they were", name)
	}
	if r.SharesCatalog {
		printLine(to, "The catalog is outside the warehouse. All who use that catalog get these files in place of the original's.")
	}
}
