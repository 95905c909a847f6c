package postgres

import (
	"net"
	"time"

	"golang.org/x/sys/unix"
)

const (
	narrowBytes = 64 << 10

	// A narrow window that is emptied this often carries more than a server decodes.
	nearRoundTrip = 400 * time.Microsecond
)

// narrowWindow keeps the kernel from growing the window of a connection to a server that is near,
// so that a pause soon fills it. That only saves time, so a socket that refuses is left as it is.
func narrowWindow(conn net.Conn) {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return
	}
	if raw, err := tcp.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
			if err == nil && info.Min_rtt > 0 && int64(info.Min_rtt) <= nearRoundTrip.Microseconds() {
				_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUF, narrowBytes)
			}
		})
	}
}
