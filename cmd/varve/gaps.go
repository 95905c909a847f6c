package main

import (
	"log/slog"
	"strings"

	"github.com/spf13/cobra"

	"github.com/varve-cdc/varve/config"
	"github.com/varve-cdc/varve/engine"
	"github.com/varve-cdc/varve/internal/output"
)

func (a *app) gapsCommand() *cobra.Command {
	var format output.Options
	command := &cobra.Command{
		Use:   "gaps [TABLE]",
		Short: "List the spans in which a table's history may be incomplete",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			format.Raw = format.Raw || strings.EqualFold(format.Format, "table") // A reason is to be read whole.
			return a.printRows(format, func(p *config.Pipeline, logger *slog.Logger, out engine.RowWriter) error {
				options := engine.GapsOptions{Logger: logger}
				if len(args) > 0 {
					options.Table = args[0]
				}
				return engine.Gaps(command.Context(), p, options, out)
			})
		},
	}
	addFormatFlags(command, &format)
	return command
}
