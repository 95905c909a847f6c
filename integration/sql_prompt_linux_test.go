package integration

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/varve-cdc/varve/internal/testenv"
)

// terminal is a pseudo-terminal in which `varve sql` runs.
type terminal struct {
	t       *testing.T
	master  *os.File
	command *exec.Cmd

	mu     sync.Mutex
	screen string // what has been shown, and not yet waited for
}

func openPrompt(t *testing.T, p *testenv.Pipeline) *terminal {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	guaranteeCheck(t, err)
	guaranteeCheck(t, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	guaranteeCheck(t, err)
	slave, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	guaranteeCheck(t, err)
	defer slave.Close()
	term := &terminal{t: t, master: master, command: exec.CommandContext(t.Context(), p.Binary, "sql")}
	term.command.Dir = p.Dir
	term.command.Stdin, term.command.Stdout, term.command.Stderr = slave, slave, slave
	term.command.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	guaranteeCheck(t, term.command.Start())
	go func() {
		defer master.Close()
		for shown := make([]byte, 4096); ; {
			n, err := master.Read(shown)
			if err != nil {
				return
			}
			term.mu.Lock()
			term.screen += string(shown[:n])
			term.mu.Unlock()
		}
	}()
	term.send("", "varve> ")
	return term
}

// send types keys, and waits for some texts to be shown, in order.
func (term *terminal) send(keys string, texts ...string) {
	term.t.Helper()
	_, err := term.master.WriteString(keys)
	guaranteeCheck(term.t, err)
	for _, text := range texts {
		testenv.Eventually(term.t, fmt.Sprintf("%q after %q", text, keys), func() bool {
			term.mu.Lock()
			defer term.mu.Unlock()
			_, after, found := strings.Cut(term.screen, text)
			if found {
				term.screen = after
			}
			return found
		})
	}
}

func TestThePromptCompletesRemembersAndCancels(t *testing.T) {
	t.Parallel()
	f, then := openSQLShop(t, pgOptions{})
	term := openPrompt(t, f.Pipeline)
	term.send("\\d users\r", "city", "varchar", "varve> ")
	term.send("SELECT upper(u.cit\t)\r", "    -> ")
	term.send("FROM public.us\t u;\r", "LISBON", "varve> ")
	term.send("SELECT nothing\x03", "varve> ")
	term.send("SELECT 6 * 7; "+endless+";\r", "42")
	term.send("\x03", "interrupted", "varve> ")
	term.send("SELECT nme FROM users;\r", "SQLSTATE 42703", "varve> ")
	term.send("FROM as_of('users', '"+then+"');\r", "Oslo", "varve> ")
	term.send("\x04")
	guaranteeCheck(t, term.command.Wait())

	term = openPrompt(t, f.Pipeline)
	term.send("\x1b[A\r", "Oslo", "varve> ")
	term.send("\\q\r")
	guaranteeCheck(t, term.command.Wait())
}
