package config

import (
	"github.com/varve-cdc/varve/internal/spec"
)

func readSQLTarget(s *section, kind string) *spec.SQLTarget {
	target := &spec.SQLTarget{Type: kind, TempDir: s.loader.pipeline.State}
	switch kind {
	case "sqlite":
		target.Path = s.require("path", "./history.db").folder("")
		return target
	case "postgresql":
		target.Type = "postgres"
	case "mariadb":
		target.Type = "mysql"
	}
	target.URL, _ = s.require("url", "${TARGET_URL}").text()
	return target
}
