// Package web serves a daemon's console, API, Iceberg catalog, metrics and health. It only reads.
package web

import (
	"context"
	"crypto/tls"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/monitor"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/internal/version"
)

//go:embed static
var static embed.FS

// mostReads is how many requests may read tables at once. The flows share the daemon's memory and cores with them.
const mostReads = 4

// mostCatalogReads is how many requests may read the Iceberg catalog at once. They are short, and so have
// turns of their own, where no scan of a table holds them up.
const mostCatalogReads = 8

// Options say what is served, and where.
type Options struct {
	Pipeline string // its name
	Address  string
	spec.HTTP

	Board  *monitor.Board
	Tables Tables
	Logger *slog.Logger

	// Iceberg is the target that is served under /iceberg. It is nil if the pipeline has none.
	Iceberg spec.IcebergConnector

	// SQL is nil if this program has none.
	SQL SQL

	// Listener, unless nil, takes the place of Address.
	Listener net.Listener
}

// Server listens until it is closed.
type Server struct {
	Options
	URL string // at which this machine reaches it

	loopback bool // only this machine reaches it

	http         *http.Server
	reads        turns
	catalogReads turns
	answeringSQL sync.RWMutex // is held for reading by each request of SQL
	stop         context.CancelFunc
	serving      sync.WaitGroup
}

// Start listens at the address, or where that is taken on a free port of its host.
func Start(ctx context.Context, o Options) (*Server, error) {
	s := &Server{Options: o, reads: make(turns, mostReads), catalogReads: make(turns, mostCatalogReads)}
	secured, err := TLSConfig(o.HTTP)
	if err != nil {
		return nil, err
	}
	listener, err := s.listen(ctx)
	if err != nil {
		return nil, err
	}
	s.loopback = listener.Addr().(*net.TCPAddr).IP.IsLoopback()
	if secured != nil {
		listener = tls.NewListener(listener, secured)
	} else if !s.loopback {
		s.Logger.Warn("the token and the rows cross the network unencrypted",
			"fix", "add tls under listen, unless a proxy in front has it")
	}
	s.URL = localURL(listener.Addr().String(), o.HTTP)
	ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	s.http = &http.Server{
		Handler: s.guard(s.routes()), BaseContext: func(net.Listener) context.Context { return ctx },
		ReadTimeout: 10 * time.Second, WriteTimeout: s.Timeout + 10*time.Minute, IdleTimeout: 2 * time.Minute,
		MaxHeaderBytes: 64 << 10,
		ErrorLog:       slog.NewLogLogger(s.Logger.Handler(), slog.LevelDebug),
	}
	s.serving.Go(func() {
		if err := s.http.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			s.Logger.Error("the console has stopped, and the flows go on", "cause", err.Error())
		}
	})
	s.serving.Go(func() { s.Board.Watch(ctx) })
	return s, nil
}

// CheckTLS returns the error that Start would give for the certificate and its key.
func CheckTLS(o spec.HTTP) error {
	_, err := TLSConfig(o)
	return err
}

// TLSConfig returns nil where there is no certificate.
func TLSConfig(o spec.HTTP) (*tls.Config, error) {
	if o.CertFile == "" {
		return nil, nil
	}
	load := func(*tls.ClientHelloInfo) (*tls.Certificate, error) { // each time, so that a renewed one needs no restart
		pair, err := tls.LoadX509KeyPair(o.CertFile, o.KeyFile)
		return &pair, err
	}
	if _, err := load(nil); err != nil {
		return nil, fault.Usage("listen: cannot use cert_file and key_file: %w", err).
			Fix("give a certificate and its key in PEM, the key without a passphrase")
	}
	return &tls.Config{GetCertificate: load, MinVersion: tls.VersionTLS12}, nil
}

func (s *Server) listen(ctx context.Context) (net.Listener, error) {
	if s.Listener != nil {
		return s.Listener, nil
	}
	listener, wasTaken, err := Listen(ctx, "listen", s.Address)
	if wasTaken && s.Chosen {
		s.Logger.Warn("the port under listen is taken, so a free one is used", "listen", s.Address)
	}
	return listener, err
}

// Listen listens at the address that an option gives, or where that is taken on a free port of its host.
func Listen(ctx context.Context, option, address string) (_ net.Listener, wasTaken bool, _ error) {
	var plain net.ListenConfig
	ctx = context.WithoutCancel(ctx) // a signal is no fault of the address
	listener, err := plain.Listen(ctx, "tcp", address)
	if wasTaken = errors.Is(err, syscall.EADDRINUSE); wasTaken {
		host, _, _ := net.SplitHostPort(address)
		listener, err = plain.Listen(ctx, "tcp", net.JoinHostPort(host, "0"))
	}
	if err != nil {
		return nil, wasTaken, fault.Errorf("%w", err).
			Fix("set `%s` to an address of this machine, with a port from 1024 up", option)
	}
	return listener, wasTaken, nil
}

// Close ends the requests under way, and waits for their reads.
func (s *Server) Close() {
	s.stop()
	_ = s.http.Close() // nothing is written
	s.serving.Wait()
	s.reads.takeAll()
	s.answeringSQL.Lock()
	s.catalogReads.takeAll()
}

// turns has an element for each read that is under way.
type turns chan struct{}

// takeAll waits for the reads that are under way, and lets no other begin.
func (t turns) takeAll() {
	for range cap(t) {
		t <- struct{}{}
	}
}

func (s *Server) routes() http.Handler {
	files, _ := fs.Sub(static, "static") // it is embedded
	mux := http.NewServeMux()
	mux.Handle("/", http.FileServerFS(files))
	mux.HandleFunc("/healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("/readyz", s.ready)
	mux.Handle("/metrics", s.metrics())
	mux.HandleFunc("/api/v1/openapi.yaml", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/yaml")
		http.ServeFileFS(w, r, files, "openapi.yaml")
	})
	for _, route := range s.api() {
		mux.HandleFunc(route.path, route.serve)
	}
	mux.Handle(icebergRoot+"/", s.icebergRoutes())
	mux.HandleFunc("/api/", func(w http.ResponseWriter, _ *http.Request) {
		fail(w, refusal{
			http.StatusNotFound, "there is no such route", "see /api/v1/openapi.yaml; in a table's name, write / as %2F",
		})
	})
	return mux
}

// ready names the flows only to a client that may see them.
func (s *Server) ready(w http.ResponseWriter, r *http.Request) {
	status, text := http.StatusOK, "ready\n"
	var details string
	for _, flow := range s.Board.Flows() {
		if !flow.State.Ready() {
			status = http.StatusServiceUnavailable
			text = "not ready\n"
			details += fmt.Sprintf("flow %s: %s\n", flow.Name, flow.State)
		}
	}
	if s.admit(r) == nil && s.hasToken(r) {
		text += details
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.WriteHeader(status)
	fmt.Fprint(w, text)
}

func (s *Server) metrics() http.Handler {
	build := prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "varve_build_info", Help: "Always 1.", ConstLabels: prometheus.Labels{
			"version": version.String(), "pipeline": s.Pipeline,
		},
	})
	build.Set(1)
	registry := prometheus.NewRegistry()
	registry.MustRegister(build, collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	registry.MustRegister(s.Board.Collectors()...)
	handler := promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.Board.Measure(r.Context())
		handler.ServeHTTP(w, r)
	})
}
