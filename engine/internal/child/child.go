// Package child keeps the process in which a daemon's SQL runs, so that no query can stall or crash the capture.
//
// The daemon opens the sockets and hands them down. So their addresses are known at once and outlast the child, and a
// client that comes while the child starts waits for it. The child's standard input is a pipe from the daemon, which
// carries the token and then ends when the daemon does, however that ends.
package child

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/varve-cdc/varve/internal/wait"
)

const (
	// A child that ends is started again after a pause, which doubles for as long as it ends within the longest one.
	shortestPause = 250 * time.Millisecond
	longestPause  = 30 * time.Second

	// stopPatience is how long a child has to remove its files.
	stopPatience = 5 * time.Second
)

// Keeper is the daemon's side.
type Keeper struct {
	// APIAddress is where the child answers HTTP.
	APIAddress string

	command []string
	token   string
	logger  *slog.Logger
	sockets []*os.File

	life    context.Context
	stop    context.CancelFunc
	started atomic.Bool
	keeping sync.WaitGroup
}

// NewKeeper takes over a listener for PostgreSQL's protocol, which may be nil. It starts nothing yet.
func NewKeeper(command []string, token string, port net.Listener, logger *slog.Logger) (*Keeper, error) {
	k := &Keeper{command: command, token: token, logger: logger}
	k.life, k.stop = context.WithCancel(context.Background())
	api, err := net.Listen("tcp", "127.0.0.1:0")
	if err == nil {
		k.APIAddress = api.Addr().String()
		err = k.takeOver(api)
	}
	if port != nil {
		err = errors.Join(err, k.takeOver(port))
	}
	if err != nil {
		k.Close()
		return nil, err
	}
	return k, nil
}

func (k *Keeper) takeOver(listener net.Listener) error {
	defer listener.Close()
	socket, err := listener.(*net.TCPListener).File()
	if err == nil {
		k.sockets = append(k.sockets, socket)
	}
	return err
}

// Start runs the child from now on. It may be called again.
func (k *Keeper) Start() {
	if k.started.CompareAndSwap(false, true) {
		k.keeping.Go(k.keep)
	}
}

// IsStarted reports whether Start has been called.
func (k *Keeper) IsStarted() bool { return k.started.Load() }

// Close ends the child.
func (k *Keeper) Close() {
	k.stop()
	k.keeping.Wait()
	for _, socket := range k.sockets {
		_ = socket.Close() // Nothing was written.
	}
}

func (k *Keeper) keep() {
	for pause := shortestPause; ; pause = min(2*pause, longestPause) {
		began := time.Now()
		err := k.runOnce()
		if k.life.Err() != nil {
			return
		}
		if err != nil { // A service manager that stops the daemon signals the child too, which then ends with 0.
			k.logger.Error("the process that runs SQL has ended, and is started again; the flows go on", "cause", err.Error())
		}
		if time.Since(began) > longestPause {
			pause = shortestPause
		}
		if !wait.For(k.life, pause) {
			return
		}
	}
}

func (k *Keeper) runOnce() error {
	process := exec.CommandContext(k.life, k.command[0], k.command[1:]...)
	process.ExtraFiles = k.sockets
	process.Stderr = os.Stderr
	process.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Ctrl-C is for the daemon.
	lifeline, err := process.StdinPipe()
	if err != nil {
		return err
	}
	process.Cancel = lifeline.Close
	process.WaitDelay = stopPatience
	if err := process.Start(); err != nil {
		return err
	}
	giveWay(process.Process.Pid)
	fmt.Fprintf(lifeline, "%d %s\n", len(k.sockets), k.token)
	return process.Wait()
}

// giveWay has the system prefer the daemon where processors or memory are short, as far as it lets that be said.
func giveWay(pid int) {
	const niceness, firstToBeKilled = 5, "1000"
	_ = syscall.Setpriority(syscall.PRIO_PGRP, pid, niceness)
	_ = os.WriteFile(fmt.Sprintf("/proc/%d/oom_score_adj", pid), []byte(firstToBeKilled), 0)
}

// Inheritance is what a child is handed.
type Inheritance struct {
	Token string
	API   net.Listener
	Port  net.Listener // nil where the daemon has none
}

// Inherit is the child's side. The context that it returns ends with the daemon.
func Inherit(ctx context.Context) (context.Context, *Inheritance, error) {
	const firstSocket = 3 // after the standard streams
	lifeline := bufio.NewReader(os.Stdin)
	var sockets int
	_, err := fmt.Fscanf(lifeline, "%d", &sockets)
	token, _ := lifeline.ReadString('\n')
	inherited := &Inheritance{Token: strings.TrimSpace(token)}
	if err == nil {
		inherited.API, err = listenerAt(firstSocket)
	}
	if err == nil && sockets > 1 {
		inherited.Port, err = listenerAt(firstSocket + 1)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("--child is for a process that `varve run` starts: %w", err)
	}
	ctx, end := context.WithCancel(ctx)
	go func() { // It ends with the process.
		_, _ = io.Copy(io.Discard, lifeline)
		end()
		time.Sleep(stopPatience)
		os.Exit(1) // A query does not let itself be interrupted, and a dead daemon cannot kill its child.
	}()
	return ctx, inherited, nil
}

func listenerAt(descriptor uintptr) (net.Listener, error) {
	socket := os.NewFile(descriptor, "socket")
	defer socket.Close()
	return net.FileListener(socket)
}
