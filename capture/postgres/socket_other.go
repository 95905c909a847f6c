//go:build !linux

package postgres

import "net"

func narrowWindow(net.Conn) {}
