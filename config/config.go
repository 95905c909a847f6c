// Package config reads and validates the pipeline file, which docs/configuration.md describes.
package config

import (
	"github.com/varve-cdc/varve/internal/spec"
)

// Pipeline is a validated pipeline file, for the functions of package engine. Its options
// are set in the file alone: a program that makes them up writes the text, and calls [Parse].
type Pipeline spec.Sealed

// Load reads a pipeline file. Its error lists each problem that it found, with
// the line and the fix, and holds no secret.
func Load(path string) (*Pipeline, error) { return sealed(load(path, (*loader).readAll)) }

// LoadTargets is Load for a caller that only queries. It reads nothing but
// the targets, and needs none of the variables that the rest of the file names.
func LoadTargets(path string) (*Pipeline, error) { return sealed(load(path, (*loader).readTargets)) }

// LoadForSQL is LoadTargets with the state folder and the limits of SQL.
func LoadForSQL(path string) (*Pipeline, error) { return sealed(load(path, (*loader).readForSQL)) }

// LoadForServing is LoadForSQL with all that is under listen.
func LoadForServing(path string) (*Pipeline, error) {
	return sealed(load(path, (*loader).readForServing))
}

// Parse is Load for the text of a file, which need not exist. Its path is for messages, and where relative paths start.
func Parse(path, text string) (*Pipeline, error) {
	return sealed(loadText(path, text, (*loader).readAll))
}

func sealed(p *spec.Pipeline, err error) (*Pipeline, error) {
	if err != nil {
		return nil, err
	}
	return (*Pipeline)(spec.Seal(p)), nil
}
