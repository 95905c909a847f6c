package config

import (
	"strings"

	"github.com/varve-cdc/varve/internal/spec"
)

const rowTargets = "iceberg, postgres, mysql, mariadb or sqlite"

func (l *loader) readTargets(top topLevel) {
	l.pipeline.Targets = map[string]spec.Target{}
	for _, v := range top.targets.named() {
		l.pipeline.Targets[v.key] = readTarget(v.section())
	}
}

// readTarget has one case for each type of target.
func readTarget(s *section) (target spec.Target) {
	kind := s.require("type", "iceberg")
	switch text, ok := kind.text(); strings.ToLower(text) {
	case "iceberg":
		target.Iceberg = readIceberg(s)
	case "postgres", "postgresql", "mysql", "mariadb", "sqlite":
		target.SQL = readSQLTarget(s, strings.ToLower(text))
	case "kafka":
		target.Kafka = readKafkaTarget(s)
	case "console":
		target.Console = true
	case "custom":
		target.Custom = &spec.CustomTarget{}
	case "memory":
		target.Memory = true
	default:
		if ok {
			kind.refuse("is an unknown type", "use "+rowTargets+"; or kafka or console, which only append")
		}
		return target
	}
	s.finish()
	return target
}
