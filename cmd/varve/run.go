package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/pprof"

	"github.com/spf13/cobra"

	"github.com/varve-cdc/varve/engine"
)

func (a *app) runCommand() *cobra.Command {
	var options engine.RunOptions
	var profile string
	command := &cobra.Command{
		Use:   "run",
		Short: "Follow the sources and write their history",
		Long: "Follow the sources and write their history.\n\nSIGINT or SIGTERM finishes the batch and exits with 0. " +
			"A second signal exits at once, which loses nothing.",
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := refuseEmpty(command, "flow", "full-refresh", "rebuild-state"); err != nil {
				return err
			}
			return profiled(profile, func() error { return a.run(command.Context(), options) })
		},
	}
	flags := command.Flags()
	flags.BoolVar(&options.Once, "once", false, "process all that the sources hold now, commit, and exit")
	flags.StringSliceVar(&options.Flows, "flow", nil, "run only this `FLOW`; may be repeated")
	flags.StringSliceVar(&options.FullRefresh, "full-refresh", nil,
		"build this `FLOW`'s tables anew, and keep the old ones under other names; may be repeated")
	flags.StringSliceVar(&options.RebuildState, "rebuild-state", nil,
		"let this `FLOW` over a feed go on from its tables, if its state is lost; may be repeated")
	a.log.addTo(command)
	flags.StringVar(&profile, "cpuprofile", "", "write a CPU profile to `FILE`")
	flags.Lookup("cpuprofile").Hidden = true
	return command
}

func (a *app) run(ctx context.Context, options engine.RunOptions) error {
	pipeline, err := a.loadWithBudget()
	if err != nil {
		return err
	}
	display, err := a.log.display(a.stderr)
	if err != nil {
		return err
	}
	defer display.Close()
	options.Logger = display.Logger()
	options.Progress = showOn(display)
	if !options.Once {
		options.Serve = announceConsole(display.Logger())
		options.SQLCommand = a.sqlChildCommand(a.configPath)
	}
	forget := context.AfterFunc(ctx, func() {
		display.Logger().Info("finishing the batch; a second signal exits at once")
	})
	defer forget()
	return engine.Run(ctx, pipeline, options)
}

// profiled calls work, and writes its CPU profile where there is a path.
func profiled(path string, work func() error) (err error) {
	if path == "" {
		return work()
	}
	file, err := os.Create(path)
	if err != nil {
		return fmt.Errorf("--cpuprofile: %w", err)
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	if err := pprof.StartCPUProfile(file); err != nil {
		return fmt.Errorf("--cpuprofile: %w", err)
	}
	defer pprof.StopCPUProfile()
	return work()
}
