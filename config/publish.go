package config

import (
	"github.com/varve-cdc/varve/internal/spec"
)

func readKafkaTarget(s *section) *spec.KafkaTarget {
	t := &spec.KafkaTarget{
		KafkaCluster: readKafkaCluster(s),
		Format:       s.get("format").optionalChoice("json", "debezium-json"),
		Delivery:     s.get("delivery").optionalChoice("exactly-once", "at-least-once"),
	}
	if s.loader.pipeline.Name != "" { // LoadTargets reads no name
		t.Name = s.loader.ownName()
	}
	return t
}
