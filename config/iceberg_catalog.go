package config

import (
	"cmp"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/varve-cdc/varve/internal/spec"
)

// The properties that have a REST catalog's requests signed, as PyIceberg names them.
const (
	sigV4Enabled  = "rest.sigv4-enabled"
	signingName   = "rest.signing-name"
	signingRegion = "rest.signing-region"
)

func readIcebergCatalog(v value, properties map[string]string) (catalog spec.IcebergCatalog) {
	if v.given() {
		s := v.section()
		kind := s.require("type", "rest")
		switch text, ok := kind.text(); strings.ToLower(text) {
		case "rest":
			catalog.REST = readRESTCatalog(s, properties)
		case "sql":
			catalog.SQL = readSQLCatalog(s)
		case "glue":
			catalog.Glue = true
		default:
			if ok {
				kind.refuse("is an unknown type of catalog", "use rest, sql or glue")
			}
			return catalog
		}
		s.finish()
	}
	return catalog
}

func readRESTCatalog(s *section, properties map[string]string) *spec.RESTCatalog {
	text := func(key string) string {
		text, _ := s.get(key).text()
		return text
	}
	c := &spec.RESTCatalog{
		URI: s.require("uri", "https://catalog.example.com").httpURL(), Warehouse: text("warehouse"), Prefix: text("prefix"),
		Token: text("token"), Credential: text("credential"), TokenURI: s.get("oauth2_server_uri").httpURL(), Scope: text("scope"),
		Bookkeeping: text("bookkeeping"),
	}
	switch enabled := strings.ToLower(properties[sigV4Enabled]); {
	case enabled == "true" || enabled == "" && properties[signingName] != "":
		c.SigningName, c.SigningRegion = cmp.Or(properties[signingName], "execute-api"), properties[signingRegion]
	case enabled != "" && enabled != "false":
		s.loader.report(s.line, "the property "+sigV4Enabled+" must be true or false", "correct it")
	}
	switch {
	case c.Token != "" && c.Credential != "" || c.SigningName != "" && c.Token+c.Credential != "":
		s.loader.report(s.line, "the catalog has more than one way to sign in", "keep one of token, credential and the property "+sigV4Enabled)
	case c.Credential == "" && c.TokenURI+c.Scope != "":
		s.loader.report(s.line, "oauth2_server_uri and scope need a credential", `add credential: "${CLIENT_ID}:${CLIENT_SECRET}"`)
	}
	return c
}

func (v value) httpURL() string {
	text, ok := v.text()
	if u, err := url.Parse(text); ok && (err != nil || u.Host == "" || u.User != nil || u.RawQuery != "" || u.Scheme != "http" && u.Scheme != "https") {
		v.loader.report(v.line, v.key+" must be an http:// or https:// URL, with no password and no query", "write it as https://catalog.example.com")
	}
	return text
}

// postgresScheme also takes SQLAlchemy's, which PyIceberg's users have at hand.
var postgresScheme = regexp.MustCompile(`^postgres(ql)?(\+\w+)?://`)

func readSQLCatalog(s *section) *spec.SQLCatalog {
	c, uri := new(spec.SQLCatalog), s.require("uri", "${CATALOG_URL}")
	c.Name, _ = s.get("name").text()
	text, ok := uri.text()
	switch path, isFile := strings.CutPrefix(text, "sqlite:///"); {
	case postgresScheme.MatchString(text):
		c.PostgresURL = postgresScheme.ReplaceAllString(text, "postgresql://")
	case isFile && filepath.IsAbs(path):
		c.SQLitePath = path
	case isFile && path != "":
		c.SQLitePath = filepath.Join(s.loader.folder, path)
	case ok:
		s.loader.report(uri.line, "uri is neither PostgreSQL's nor SQLite's", "write postgresql://user:password@host/database, or sqlite:///catalog.db")
	}
	return c
}
