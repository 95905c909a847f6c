//go:build !linux

package postgres

import (
	"net"
	"time"
)

func narrowWindow(net.Conn) {}

func limitRetransmission(net.Conn, time.Duration) {}
