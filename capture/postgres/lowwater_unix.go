//go:build unix

package postgres

import (
	"net"
	"syscall"
)

// setLowWater sets how many bytes must wait in a socket before it counts as
// readable. That only saves time, so a socket that refuses is left as it is.
func setLowWater(conn net.Conn, bytes int) {
	onSocket(conn, func(fd int) { _ = syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_RCVLOWAT, bytes) })
}
