package main

import (
	"cmp"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/varve-cdc/varve/config"
	"github.com/varve-cdc/varve/engine"
)

func (a *app) serveCommand() *cobra.Command {
	options := engine.ServeOptions{SQL: sqlDriver()}
	command := &cobra.Command{
		Use:   "serve",
		Short: "Serve the console, the API, the SQL port and the Iceberg catalog, without capturing",
		Long: "Serve the console, the API, the SQL port and the Iceberg catalog, without capturing.\n\n" +
			"It reads only the targets. The SQL port speaks PostgreSQL's protocol: any user name will do, " +
			"the password is what `varve token` prints, and the database is a target's name.",
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			pipeline, err := config.LoadForServing(a.configPath)
			if err != nil {
				return err
			}
			display, err := a.log.display(a.stderr)
			if err != nil {
				return err
			}
			defer display.Close()
			options.Logger = display.Logger()
			if !options.Child {
				options.Serving = announceConsole(options.Logger)
			}
			return engine.Serve(command.Context(), pipeline, options)
		},
	}
	a.log.addTo(command)
	command.Flags().BoolVar(&options.Child, "child", false, "serve the SQL of the daemon that has started this process")
	command.Flags().Lookup("child").Hidden = true
	return command
}

func announceConsole(logger *slog.Logger) func(url string) {
	return func(url string) {
		logger.Info("serving the console; `varve token --url` prints a link that signs in", "url", url)
	}
}

// sqlChildCommand returns the command line that runs a daemon's SQL, or nil if this build has none.
func (a *app) sqlChildCommand(pipelineFile string) []string {
	program, err := os.Executable()
	if err != nil || sqlDriver() == nil {
		return nil
	}
	return []string{
		program, "serve", "--child", "--config", pipelineFile,
		"--log-format", cmp.Or(a.log.format, "text"), "--log-level", cmp.Or(a.log.level, "info"),
	}
}
