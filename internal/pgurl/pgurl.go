// Package pgurl reads the URL or keyword string of a PostgreSQL source or target.
package pgurl

import (
	"errors"
	"io/fs"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/varve-cdc/varve/internal/fault"
)

// Parse calls the text by subject in its errors. It never repeats the text or pgx's
// account of it: in one that is malformed there is no telling which part is the password.
func Parse(subject, text string) (*Server, error) {
	config, err := pgx.ParseConfig(text)
	if file, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fault.Usage("%s names a file that cannot be read: %w", subject, file).
			Fix("correct sslrootcert, sslcert or sslkey")
	}
	if err != nil || text == "" || hasOtherScheme(text) || hasStrayAt(text, config) {
		return nil, fault.Usage("%s cannot be read", subject).
			Fix("write it as postgres://user:password@host:5432/database?sslmode=require, and percent-encode any of @ : " +
				"/ ? # %% in the password")
	}
	server := &Server{ConnConfig: config}
	if err := server.chooseLogin(); err != nil {
		return nil, fault.Usage("%s: %w", subject, err)
	}
	return server, nil
}

// hasOtherScheme knows jdbc:postgresql://host/db?user=x and the like. pgx takes all before
// the = for the name of a setting, and would send it to the default server.
func hasOtherScheme(text string) bool {
	keyword, _, _ := strings.Cut(text, "=")
	return strings.ContainsAny(keyword, ":/@?") && !isURL(text)
}

func isURL(text string) bool {
	return strings.HasPrefix(text, "postgres://") || strings.HasPrefix(text, "postgresql://")
}

// hasStrayAt finds the end of a password that was not encoded, and so was taken for part
// of the host or the database, which errors name.
func hasStrayAt(text string, config *pgx.ConnConfig) bool {
	if !isURL(text) {
		return strings.Contains(config.Host+config.Database, "@")
	}
	_, rest, _ := strings.Cut(text, "://")
	if login, after, found := strings.Cut(rest, "@"); found && !strings.Contains(login, "/") {
		rest = after
	}
	hostAndDatabase, _, _ := strings.Cut(rest, "?")
	return strings.Contains(hostAndDatabase, "@")
}
