package engine

import (
	"cmp"
	"context"
	"log/slog"
	"net"

	"github.com/varve-cdc/varve/config"
	"github.com/varve-cdc/varve/engine/internal/browse"
	"github.com/varve-cdc/varve/engine/internal/child"
	"github.com/varve-cdc/varve/engine/internal/plan"
	"github.com/varve-cdc/varve/engine/internal/runtime"
	"github.com/varve-cdc/varve/engine/internal/web"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/monitor"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/query/sql"
	"github.com/varve-cdc/varve/query/sql/driver"
	"github.com/varve-cdc/varve/query/sql/pgwire"
)

// ServeOptions configure Serve.
type ServeOptions struct {
	// SQL is what runs queries. Without it there is no SQL, and all the rest is served.
	SQL driver.Open

	// Child says that a daemon has started this process by its SQLCommand, and has handed it the sockets.
	Child bool

	// Serving, unless nil, is told the URL of the console and the API.
	Serving func(url string)

	Logger *slog.Logger
}

// Serve serves the console, the API, the SQL port and the Iceberg catalog until ctx ends. It reads only the targets.
func Serve(ctx context.Context, pipeline *config.Pipeline, options ServeOptions) (err error) {
	p := spec.Of(pipeline)
	logger := spec.LoggerOrSilence(options.Logger)
	site := siteOf(p, monitor.New(logger), logger)
	var port net.Listener
	switch {
	case options.Child:
		var inherited *child.Inheritance
		if ctx, inherited, err = child.Inherit(ctx); err != nil {
			return err
		}
		site.Listener = inherited.API
		site.HTTP = spec.HTTP{Token: inherited.Token, MaxRows: p.HTTP.MaxRows, Timeout: p.HTTP.Timeout}
		port = inherited.Port
	case options.SQL == nil:
		warnOfNoSQL(logger)
		site.HTTP, err = withToken(p)
	default:
		if site.HTTP, err = withToken(p); err == nil {
			port, err = listenForSQL(ctx, p, logger)
		}
	}
	if err != nil {
		return err
	}
	if options.SQL != nil {
		service, stop, err := startSQL(p, options.SQL, port, site.Token, logger)
		if err != nil {
			return err
		}
		defer stop()
		site.SQL = web.OwnSQL{Service: service}
	}
	server, err := web.Start(site.Board.In(ctx), site)
	if err != nil {
		return err
	}
	defer server.Close()
	if options.Serving != nil {
		options.Serving(server.URL)
	}
	<-ctx.Done()
	return nil
}

// startSQL serves PostgreSQL's protocol at a port, unless that is nil.
func startSQL(
	p *spec.Pipeline, open driver.Open, port net.Listener, token string, logger *slog.Logger,
) (_ *sql.Service, stop func(), _ error) {
	secured, err := web.TLSConfig(p.HTTP)
	if err != nil {
		return nil, nil, err
	}
	service, err := sql.NewService(p, open, logger)
	if err != nil {
		return nil, nil, err
	}
	if port == nil {
		return service, service.Close, nil
	}
	server, err := pgwire.Start(port, pgwire.Options{Service: service, Token: token, TLS: secured, Limits: p.SQL, Logger: logger})
	if err != nil {
		service.Close()
		return nil, nil, err
	}
	return service, func() {
		server.Close()
		service.Close()
	}, nil
}

func listenForSQL(ctx context.Context, p *spec.Pipeline, logger *slog.Logger) (net.Listener, error) {
	address := cmp.Or(p.SQL.Address, spec.DefaultSQLAddress)
	port, wasTaken, err := web.Listen(ctx, "listen.sql", address)
	if err != nil {
		return nil, err
	}
	if wasTaken {
		logger.Warn("the SQL port is taken, so a free one is used", "sql", address)
	}
	if p.HTTP.CertFile == "" && !port.Addr().(*net.TCPAddr).IP.IsLoopback() {
		logger.Warn("the rows of SQL cross the network unencrypted", "fix", "add tls under listen")
	}
	logger.Info("serving PostgreSQL's protocol; the password is what `varve token` prints", "address", port.Addr().String())
	return port, nil
}

func warnOfNoSQL(logger *slog.Logger) {
	cause, fix := fault.Split(driver.ErrMissing)
	logger.Warn("SQL is not served", "cause", cause, "fix", fix)
}

func siteOf(p *spec.Pipeline, board *monitor.Board, logger *slog.Logger) web.Options {
	return web.Options{
		Pipeline: p.Name, Address: p.Listen, Board: board, Tables: browse.Tables{Pipeline: p}, Iceberg: p.Iceberg, Logger: logger,
	}
}

// watch returns a context whose work reports to a board for the jobs, and serves that if the options say so.
func watch(
	ctx context.Context, p *spec.Pipeline, jobs []*plan.Job, options RunOptions,
) (_ context.Context, stop func(), err error) {
	board := runtime.NewBoard(jobs, options.Logger)
	ctx = board.In(ctx)
	if options.Serve == nil {
		return ctx, func() {}, nil
	}
	site := siteOf(p, board, options.Logger)
	if site.HTTP, err = withToken(p); err != nil {
		return nil, nil, err
	}
	stopSQL, err := keepSQLChild(ctx, p, options.SQLCommand, &site)
	if err != nil {
		return nil, nil, err
	}
	server, err := web.Start(ctx, site)
	if err != nil {
		stopSQL()
		return nil, nil, err
	}
	forget, err := server.Announce(p.State)
	if err != nil { // the flows will fail for the same reason, and say how to fix it
		options.Logger.Debug("varve status will not find this daemon", "cause", err.Error())
		forget = func() {}
	}
	options.Serve(server.URL)
	return ctx, func() {
		forget()
		server.Close()
		stopSQL()
	}, nil
}

// keepSQLChild gives a daemon's site its SQL. The child starts at once if there is a SQL port, and else at the first query.
func keepSQLChild(ctx context.Context, p *spec.Pipeline, command []string, site *web.Options) (stop func(), err error) {
	hasPort := p.SQL.Address != ""
	if command == nil {
		if hasPort {
			warnOfNoSQL(site.Logger)
		}
		return func() {}, nil
	}
	var port net.Listener
	if hasPort {
		if port, err = listenForSQL(ctx, p, site.Logger); err != nil {
			return nil, err
		}
	}
	keeper, err := child.NewKeeper(command, site.Token, port, site.Logger)
	if err != nil {
		return nil, err
	}
	if hasPort {
		keeper.Start()
	}
	site.SQL = web.ChildSQL{Address: keeper.APIAddress, Token: site.Token, Start: keeper.Start, IsStarted: keeper.IsStarted}
	return keeper.Close, nil
}
