package binlog

import (
	"fmt"

	"github.com/google/uuid"
)

// Text spells a GTID as its server does. It is empty where GTIDs are off.
func (id GTID) Text(dialect Dialect) string {
	switch tag := id.Tag.String(); {
	case id.Number == 0:
		return ""
	case dialect == MariaDB:
		return fmt.Sprintf("%d-%d-%d", id.Domain, id.Server, id.Number)
	case tag != "":
		return fmt.Sprintf("%s:%s:%d", uuid.UUID(id.Source), tag, id.Number)
	default:
		return fmt.Sprintf("%s:%d", uuid.UUID(id.Source), id.Number)
	}
}
