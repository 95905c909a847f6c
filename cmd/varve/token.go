package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/varve-cdc/varve/config"
	"github.com/varve-cdc/varve/engine"
)

func (a *app) tokenCommand() *cobra.Command {
	var asURL bool
	command := &cobra.Command{
		Use:   "token",
		Short: "Print the token of the API, the console and the SQL port",
		Long: "Print the token of the API, the console and the SQL port.\n\n" +
			"That is the one under listen, or else one that is made at first use and kept in the state folder.",
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			pipeline, err := config.LoadForServing(a.configPath)
			if err != nil {
				return err
			}
			secret := engine.Token
			if asURL {
				secret = engine.SignInURL
			}
			text, err := secret(pipeline)
			if err != nil {
				return err
			}
			_, err = fmt.Fprintln(a.stdout, text)
			return err
		},
	}
	command.Flags().BoolVar(&asURL, "url", false, "print a link that signs in to the console")
	return command
}
