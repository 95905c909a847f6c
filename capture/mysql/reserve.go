package mysql

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/varve-cdc/varve/capture/mysql/internal/wire"
)

// reservation returns the name of a second lock, as a literal.
func (s *source) reservation() string {
	return wire.Literal(fmt.Sprintf("varve reservation %08x", crc32.ChecksumIEEE([]byte(s.Name))))
}

// Reserve keeps other daemons from claiming the source, between this one's sessions too.
func (s *source) Reserve(ctx context.Context) (release func(), err error) {
	srv, err := connect(ctx, s.address)
	if err != nil {
		return nil, err
	}
	row, err := srv.control.Row(ctx, fmt.Sprintf("SELECT GET_LOCK(%s, 0)", s.reservation()))
	if err == nil && row[0] != "1" {
		err = errors.New("another daemon has reserved the source")
	}
	if err == nil {
		s.lastReservation.Store(srv.control.ID())
		err = limitSilence(ctx, srv.control)
	}
	if err != nil {
		srv.control.Quit()
		return nil, err
	}
	holder := &session{source: s, server: srv}
	holder.start(ctx)
	return func() { _ = holder.Close() }, nil // which cannot fail
}

// Probe claims the source and lets it go.
func (s *source) Probe(ctx context.Context) error {
	srv, err := connect(ctx, s.address)
	if err != nil {
		return err
	}
	defer srv.control.Quit()
	return s.claim(ctx, srv.control)
}

// limitSilence has the server free a connection's locks if its daemon vanishes.
func limitSilence(ctx context.Context, conn *wire.Conn) error {
	return conn.Exec(ctx, fmt.Sprint("SET SESSION wait_timeout = ", claimSeconds))
}
