package config

import (
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/varve-cdc/varve/internal/option"
	"github.com/varve-cdc/varve/internal/spec"
)

const (
	defaultListen = "127.0.0.1:7420"
)

// listen reads an address, or a section that has one and its options.
func listen(v option.Value, p *spec.Pipeline) {
	h := &p.HTTP
	options := v
	if v.IsScalar() {
		options.Node = nil
	}
	s := options.Section()
	defer s.Finish()
	if given := s.Get("address"); !v.IsScalar() {
		v = given
	}
	p.Listen = readAddress(v, defaultListen)
	sql := s.Get("sql")
	if sql.Given() {
		p.SQL.Address = readAddress(sql, spec.DefaultSQLAddress)
	}
	h.Chosen = v.Given()
	h.MaxRows = s.Get("max_rows").Integer(1_000_000, 1, 1_000_000_000)
	h.Timeout = 30 * time.Second
	if timeout := s.Get("timeout"); timeout.Given() {
		h.Timeout = timeout.Duration(time.Millisecond)
	}
	for _, item := range s.Get("hosts").Items() {
		host, ok := item.Text()
		if ok && strings.ContainsAny(host, ":/* ") {
			item.Refuse("is not a host name", "write it as varve.example.com, with no scheme, port or wildcard")
		}
		h.Hosts = append(h.Hosts, host)
	}
	if tls := s.Get("tls"); tls.Given() {
		files := tls.Section()
		h.CertFile = files.Require("cert_file", "./server.crt").Path("")
		h.KeyFile = files.Require("key_file", "./server.key").Path("")
		files.Finish()
	}

	token := s.Get("token")
	h.Token, _ = token.Text()
	h.Token = strings.TrimSpace(h.Token) // as from a file, with its newline
	switch {
	case token.Given() && len(h.Token) < spec.ShortestToken:
		token.Report("token is shorter than "+strconv.Itoa(spec.ShortestToken)+" characters",
			"make one with: openssl rand -hex 24")
	case !token.Given() && isPublic(p.Listen):
		v.Report("listen is not a loopback address, so its clients need a token that they can be given",
			`write listen: {address: "`+p.Listen+`", token: "${VARVE_TOKEN}"}`)
	case !token.Given() && isPublic(p.SQL.Address):
		sql.Report("sql is not a loopback address, so its clients need a token that they can be given",
			`add token: "${VARVE_TOKEN}" under listen`)
	}
}

// isPublic reports whether other machines can reach an address.
func isPublic(address string) bool {
	host, _, err := net.SplitHostPort(address)
	return err == nil && !strings.EqualFold(host, "localhost") && !net.ParseIP(host).IsLoopback()
}

func readAddress(v option.Value, fallback string) string {
	text, ok := v.Text()
	if !ok {
		return fallback
	}
	_, port, err := net.SplitHostPort(text)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		v.Refuse("is not host:port", "write it as "+fallback)
	}
	return text
}
