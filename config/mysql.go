package config

import (
	"github.com/varve-cdc/varve/internal/spec"
)

func (l *loader) readMySQL(s *section) *spec.MySQLSource {
	address, _ := s.require("url", "${DATABASE_URL}").text()
	return &spec.MySQLSource{
		URL:             address,
		Name:            l.readLock(s.get("lock")),
		CopyConnections: s.get("copy_connections").integer(4, 1, 64),
		ResyncWhenLost:  s.get("on_lost_position").choice("fail", "resync") == "resync",
	}
}

func (l *loader) readLock(v value) string {
	if !v.given() {
		return l.ownName()
	}
	lock, _ := v.text()
	if len(lock) > spec.MaxIdentifier {
		v.refuse("cannot be the name of a lock", "use up to 63 bytes")
	}
	return lock
}
