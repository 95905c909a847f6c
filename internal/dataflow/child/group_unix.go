//go:build unix

package child

import (
	"os"
	"os/exec"
	"syscall"
)

// setApart gives a command a process group, so that Ctrl-C leaves it to finish the last batch.
func setApart(c *exec.Cmd) { c.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} }

// killAll also ends what the process has started.
func killAll(p *os.Process) {
	_, _ = syscall.Kill(-p.Pid, syscall.SIGKILL), p.Kill() // they may have ended
}
