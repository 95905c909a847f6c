package engine

import (
	"log/slog"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/capture/mysql"
	"github.com/varve-cdc/varve/internal/spec"
)

func openMySQL(c *spec.MySQLSource, stateFolder string, logger *slog.Logger) (capture.Source, error) {
	return mysql.New(mysql.Options{
		URL: c.URL, Name: c.Name, CopyConnections: c.CopyConnections, ResyncWhenLost: c.ResyncWhenLost,
		TempDir: stateFolder, Logger: logger,
	})
}
