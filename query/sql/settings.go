package sql

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/varve-cdc/varve/internal/ident"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/query"
	"github.com/varve-cdc/varve/query/sql/internal/lex"
	"github.com/varve-cdc/varve/query/sql/internal/pgcatalog"
	"github.com/varve-cdc/varve/record"
)

const (
	// AsOfSetting holds the instant.
	AsOfSetting = "varve.as_of"

	// IncompleteSetting is notice or error, for an instant at which a table may be wrong.
	IncompleteSetting = "varve.incomplete"
)

// The other settings that Varve acts on.
const (
	zoneSetting             = "TimeZone"
	timeoutSetting          = "statement_timeout"
	searchPathSetting       = "search_path"
	defaultIsolationSetting = "default_transaction_isolation"
)

// settings are those that a client can change. A copy shares nothing that is ever modified.
type settings struct {
	values   map[string]string
	location *time.Location
	timeout  time.Duration // zero for none but the pipeline's
}

func defaultSettings(limits spec.SQL) settings {
	values := map[string]string{
		AsOfSetting: "", IncompleteSetting: "notice", zoneSetting: "UTC", timeoutSetting: "0", searchPathSetting: "public",
		defaultIsolationSetting: readCommitted,

		// Drivers set these, and they change nothing here.
		"application_name": "", "extra_float_digits": "1", "client_min_messages": "notice", "jit": "off", "lock_timeout": "0",
		"idle_in_transaction_session_timeout": "0", "default_transaction_read_only": "on", "transaction_read_only": "on",
		"row_security": "on", "work_mem": "4MB",
	}
	if limits.RefuseIncomplete {
		values[IncompleteSetting] = "error"
	}
	return settings{values: values, location: time.UTC}
}

// fixedSettings can only be set to what they are.
func fixedSettings() map[string]string {
	return map[string]string{
		"server_version": pgcatalog.ServerVersion, "server_version_num": pgcatalog.ServerVersionNumber,
		"server_encoding": "UTF8", "client_encoding": "UTF8", "DateStyle": "ISO, MDY", "IntervalStyle": "postgres",
		"integer_datetimes": "on", "standard_conforming_strings": "on", "bytea_output": "hex", "is_superuser": "off",
		"max_identifier_length": "63", "max_index_keys": "32", "lc_collate": "C", "lc_ctype": "C",
		"default_table_access_method": "heap",
	}
}

func (s *Session) allSettings() map[string]string {
	all := fixedSettings()
	maps.Copy(all, s.settings.values)
	all["session_authorization"] = s.options.User
	all["varve.connection_id"] = s.id
	all["varve.query_id"] = s.lastQuery
	all["transaction_isolation"] = all[defaultIsolationSetting]
	if s.transaction != nil {
		all["transaction_isolation"] = s.transaction.isolation
	}
	return all
}

// Reported returns the settings that a client of the SQL port is told of whenever they change.
func (s *Session) Reported() map[string]string {
	all := s.allSettings()
	maps.DeleteFunc(all, func(name, _ string) bool {
		return !slices.Contains([]string{
			"server_version", "server_encoding", "client_encoding", "DateStyle", "IntervalStyle", zoneSetting, "integer_datetimes",
			"standard_conforming_strings", "is_superuser", "session_authorization", "application_name",
			"varve.connection_id", "varve.query_id",
		}, name)
	})
	return all
}

// HasSetting reports whether SET knows a name.
func (s *Session) HasSetting(name string) bool {
	_, known := s.allSettings()[s.canonicalName(name)]
	return known
}

// Location returns the session's time zone.
func (s *Session) Location() *time.Location { return s.settings.location }

func (st settings) searchPath() (namespaces []string) {
	for _, part := range lex.Scan(st.values[searchPathSetting]).Split(",") {
		if name := part.At(0).Value(); name != "" && name != "$user" {
			namespaces = append(namespaces, name)
		}
	}
	return namespaces
}

func (s *Session) timeout() time.Duration {
	if own := s.settings.timeout; own > 0 {
		return min(own, s.service.limits.Timeout)
	}
	return s.service.limits.Timeout
}

func (s *Session) timedOut() error {
	e := Errorf(QueryCanceled, "the query took longer than %s", s.timeout())
	if s.timeout() < s.service.limits.Timeout {
		return e.WithFix("narrow it, or raise %s", timeoutSetting)
	}
	return e.WithFix("narrow it, or raise timeout under sql")
}

// settingName reads a name, or the words that stand for one.
func settingName(c *command) string {
	switch {
	case c.skip("time", "zone"):
		return zoneSetting
	case c.skip("transaction", "isolation", "level"):
		return "transaction_isolation"
	case c.skip("names"):
		return "client_encoding"
	case c.skip("schema"):
		return searchPathSetting
	default:
		return c.name()
	}
}

func (s *Session) setCommand(ctx context.Context, c *command) (*Result, error) {
	done := &Result{Tag: "SET"}
	switch {
	case c.skip("session", "characteristics"):
		return done, s.set(ctx, defaultIsolationSetting, isolationOf(c.rest(), s.settings.values[defaultIsolationSetting]))
	case c.skip("transaction"):
		if s.transaction != nil {
			s.transaction.isolation = isolationOf(c.rest(), s.transaction.isolation)
		}
		return done, nil
	}
	isLocal := c.skip("local")
	c.skipAny("session", "global")
	name := settingName(c)
	c.skipAny("=", "to")
	if name == "" || len(c.rest()) == 0 {
		return nil, c.unexpected("write SET varve.as_of = '2h ago'")
	}
	before := s.settings
	value, err := s.settingValue(ctx, c, name)
	if err == nil {
		err = s.set(ctx, name, value)
	}
	switch {
	case err != nil:
		return nil, placed(err, c.text, c.tokens[1].Start)
	case !isLocal:
		s.outlastTransaction(name)
	case s.transaction == nil:
		s.settings = before
		s.options.Notice("SET LOCAL does nothing outside a transaction")
	}
	return done, nil
}

// settingValue reads what follows the name. An instant may be any expression.
func (s *Session) settingValue(ctx context.Context, c *command, name string) (string, error) {
	rest := c.rest()
	isVariable := false
	if c.variables != nil {
		_, isVariable = c.variables([]string{rest[0].Value()})
	}
	switch {
	case len(rest) == 1 && rest[0].Is("default", "local"):
		return s.initial.values[s.canonicalName(name)], nil
	case name == AsOfSetting && (len(rest) > 1 || isVariable):
		b := s.newBinder(nil)
		b.variables = c.variables
		instant, err := b.evaluate(ctx, c.remainder())
		if err == nil && instant == "" {
			err = Errorf(InvalidParameterValue, "the instant is NULL or empty").WithFix("for the latest, give 'now'")
		}
		return instant, err
	case len(rest) == 1 && (name != searchPathSetting || rest[0].Kind == lex.String):
		return rest[0].Value(), nil
	default:
		return rest.In(c.text.SQL), nil
	}
}

// outlastTransaction has a COMMIT keep a setting as it now is.
func (s *Session) outlastTransaction(name string) {
	name = s.canonicalName(name)
	if value, ok := s.settings.values[name]; ok && s.transaction != nil {
		s.transaction.lasting, _ = s.transaction.lasting.with(name, value) // It has been accepted once.
	}
}

func (s *Session) resetCommand(c *command) (*Result, error) {
	names := slices.Collect(maps.Keys(s.initial.values))
	if !c.skip("all") {
		names = []string{s.canonicalName(settingName(c))}
	}
	for _, name := range names {
		if _, known := s.allSettings()[name]; !known {
			return nil, s.unknownSetting(name)
		}
		if value, changeable := s.initial.values[name]; changeable {
			s.settings, _ = s.settings.with(name, value) // It has been accepted once.
			s.outlastTransaction(name)
		}
	}
	return &Result{Tag: "RESET"}, nil
}

func (s *Session) canonicalName(name string) string {
	for own := range s.allSettings() {
		if strings.EqualFold(own, name) {
			return own
		}
	}
	return name
}

func (s *Session) unknownSetting(name string) error {
	nearest := ident.Nearest(name, slices.Sorted(maps.Keys(s.allSettings())), 1)
	return Errorf(UndefinedObject, "there is no setting %q", name).
		WithFix("the nearest is %s; the limits of a query are under sql in the pipeline file", nearest[0])
}

func (s *Session) set(ctx context.Context, name, value string) error {
	name = s.canonicalName(name)
	current, known := s.allSettings()[name]
	if _, changeable := s.settings.values[name]; !changeable {
		switch {
		case !known:
			return s.unknownSetting(name)
		case !amountsTo(name, value, current):
			return Errorf(CannotChangeSetting, "%s is always %s", name, current)
		}
		return nil
	}
	if name == AsOfSetting {
		if err := s.checkInstant(ctx, value); err != nil {
			return err
		}
	}
	changed, err := s.settings.with(name, value)
	if err == nil {
		s.settings = changed
	}
	return err
}

// amountsTo reports whether a value is another spelling of what a fixed setting is.
func amountsTo(name, value, current string) bool {
	value = strings.ToLower(strings.Trim(value, "'"))
	switch name {
	case "client_encoding":
		return slices.Contains([]string{"utf8", "utf-8", "unicode", "sql_ascii", "auto"}, value)
	case "DateStyle":
		return strings.Contains(value, "iso")
	default:
		return value == strings.ToLower(current)
	}
}

// checkInstant refuses what no table could take for an instant.
func (s *Session) checkInstant(ctx context.Context, text string) error {
	_, notTime := query.ParseTime(AsOfSetting, text)
	if _, notNumber := strconv.ParseFloat(strings.TrimSpace(text), 64); text == "" || notTime == nil || notNumber == nil {
		return nil
	}
	opened := connections{}
	defer opened.close()
	for _, t := range s.visibleTargets() {
		names, err := opened.tables(ctx, t)
		if err != nil {
			return err
		}
		commit, err := opened.pin(ctx, t, names)
		if err != nil {
			return err
		}
		for _, view := range commit.Views {
			if view.Sequence != nil && view.Sequence.Kind == record.String {
				return nil
			}
		}
	}
	return notTime
}

// with returns the settings with one changed.
func (st settings) with(name, value string) (_ settings, err error) {
	switch name {
	case zoneSetting:
		st.location, err = locationOf(value)
	case timeoutSetting:
		st.timeout, err = timeoutOf(value)
	case IncompleteSetting:
		if value = strings.ToLower(value); value != "notice" && value != "error" {
			err = Errorf(InvalidParameterValue, "%s cannot be %q", name, value).WithFix("use 'notice' or 'error'")
		}
	}
	st.values = maps.Clone(st.values)
	st.values[name] = value
	return st, err
}

// posixZone is how JDBC names a zone of whole hours. Its sign is that of the zones under Etc.
var posixZone = regexp.MustCompile(`(?i)^(?:GMT|UTC)([+-])0?(\d+)(?::00)?$`)

func locationOf(name string) (*time.Location, error) {
	if match := posixZone.FindStringSubmatch(name); match != nil {
		name = "Etc/GMT" + match[1] + match[2]
	}
	if slices.Contains([]string{"utc", "etc/utc", "gmt", "z", "+00:00"}, strings.ToLower(name)) {
		return time.UTC, nil
	}
	location, err := time.LoadLocation(name)
	if err != nil || name == "" || name == "Local" {
		return nil, Errorf(InvalidParameterValue, "there is no time zone %q", name).WithFix("name one such as 'Europe/Lisbon' or 'UTC'")
	}
	return location, nil
}

// timeoutOf reads a number of milliseconds, or one with a unit.
func timeoutOf(text string) (time.Duration, error) {
	spelled := strings.NewReplacer(" ", "", "min", "m").Replace(text)
	if milliseconds, err := strconv.Atoi(spelled); err == nil {
		spelled = fmt.Sprint(milliseconds, "ms")
	}
	timeout, err := time.ParseDuration(spelled)
	if err != nil || timeout < 0 {
		return 0, Errorf(InvalidParameterValue, "%s cannot be %q", timeoutSetting, text).WithFix("write it like '30s' or '5min'")
	}
	return timeout, nil
}
