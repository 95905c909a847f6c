package connectors

import (
	"path/filepath"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/capture/mysql"
	"github.com/varve-cdc/varve/internal/option"
	"github.com/varve-cdc/varve/internal/spec"
)

// MySQL is a source of type mysql or mariadb. Its URL may hold a password.
type MySQL struct{ mysql.Options }

func readMySQL(s *option.Section, p *spec.Pipeline) spec.Source {
	address, _ := s.Require("url", "${DATABASE_URL}").Text()
	options := mysql.Options{
		URL:             address,
		Name:            readLock(s, p),
		CopyConnections: s.Get("copy_connections").Integer(4, 1, 64),
		CopyRate:        readCopyRate(s),
		KeepDetached:    readKeepDetached(s),
		CompareBytes:    readCompareBytes(s),
		ResyncWhenLost:  s.Get("on_lost_position").Choice("fail", "resync") == "resync",
	}
	traits := spec.SourceTraits{Kind: spec.Log, AsTarget: new(mysqlTarget(address, ""))}
	return spec.Source{SourceTraits: traits, Connector: &MySQL{options}}
}

// Open implements spec.SourceConnector.
func (c *MySQL) Open(use spec.SourceUse) (capture.Source, error) {
	options := c.Options
	options.Logger = use.Logger
	options.TempDir = use.Folder
	// The index of foreign keys is outside the folders of the flows,
	// which are copied into checkpoints and replaced while the source runs.
	options.StateDir = filepath.Join(use.State, "cascades", use.Name)
	return mysql.New(options)
}

func readLock(s *option.Section, p *spec.Pipeline) string {
	v := s.Get("lock")
	if !v.Given() {
		return ownName(s, p)
	}
	lock, _ := v.Text()
	if len(lock) > spec.MaxIdentifier {
		v.Refuse("cannot be the name of a lock", "use up to 63 bytes")
	}
	return lock
}
