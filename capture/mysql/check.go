package mysql

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/capture/mysql/internal/binlog"
	"github.com/varve-cdc/varve/capture/mysql/internal/wire"
	"github.com/varve-cdc/varve/record"
)

const (
	shortRetention   = 24 * 60 * 60 // seconds
	advisedRetention = 7 * shortRetention
)

type checker struct {
	*server
	report    capture.Report
	databases []string  // those of the selected tables
	keyless   bool      // It says that a table with no key is followed.
	collator  *collator // It is nil where all values are compared by their bytes.
}

func (s *source) check(ctx context.Context, srv *server, selection capture.Selection) (capture.Report, error) {
	c := checker{server: srv, report: capture.Report{Server: srv.String()}}
	if !s.CompareBytes {
		c.collator = newCollator(srv)
	}
	if c.dialect == binlog.MySQL && c.version < 80001 || c.dialect == binlog.MariaDB && c.version < 100600 {
		c.find(capture.Problem, "upgrade to MySQL 8.0 or MariaDB 10.6, or later", "%s is too old", srv)
		return c.report, nil
	}
	c.checkSettings()
	if err := c.checkDatabase(ctx); err != nil {
		return c.report, err
	}
	if err := c.checkTables(ctx, selection); err != nil {
		return c.report, err
	}
	for _, step := range []func(context.Context) error{c.checkLog, c.checkReplica, c.checkLockPrivilege} {
		if err := step(ctx); err != nil {
			return c.report, fmt.Errorf("check %s: %w", c.address, err)
		}
	}
	c.report.Script = c.script()
	return c.report, nil
}

func (c *checker) find(severity capture.Severity, fix, format string, args ...any) {
	c.report.Findings = append(c.report.Findings,
		capture.Finding{Severity: severity, Message: fmt.Sprintf(format, args...), Fix: fix})
}

func neededSettings() [][2]string {
	return [][2]string{{"binlog_format", "ROW"}, {"binlog_row_image", "FULL"}, {"binlog_row_metadata", "FULL"}}
}

func (c *checker) set(name, value string) string {
	if c.dialect == binlog.MariaDB {
		return fmt.Sprintf("SET GLOBAL %s = %s; -- and put %[1]s=%[2]s in the server's option file", name, value)
	}
	return fmt.Sprintf("SET PERSIST %s = %s;", name, value)
}

func (c *checker) keepsLogBriefly() bool {
	seconds := number(c.settings["binlog_expire_logs_seconds"])
	return seconds > 0 && seconds < shortRetention
}

func (c *checker) checkSettings() {
	if c.settings["log_bin"] != "ON" {
		c.find(capture.Problem, "put log_bin in the server's option file, remove any skip-log-bin, and restart it",
			"the server keeps no binary log")
	}
	for _, needed := range neededSettings() {
		// A server that has no such setting any more knows only the right value.
		if value, exists := c.settings[needed[0]]; exists && value != needed[1] {
			c.find(capture.Problem, c.set(needed[0], needed[1]), "%s is %s, and must be %s", needed[0], value, needed[1])
		}
	}
	if c.keepsLogBriefly() {
		c.find(capture.Warning, c.set("binlog_expire_logs_seconds", fmt.Sprint(advisedRetention)),
			"the server keeps its binary log for %s seconds, so a longer stop of the flow loses history",
			c.settings["binlog_expire_logs_seconds"])
	}
	if c.settings["binlog_order_commits"] == "OFF" {
		c.find(capture.Problem, c.set("binlog_order_commits", "ON"),
			"binlog_order_commits is OFF, so a copy cannot be matched with a place in the log")
	}
	if !c.hasGTIDs() {
		c.find(capture.Warning, "set gtid_mode and enforce_gtid_consistency to ON before the flow's first run",
			"GTIDs are off, so the flow cannot go on from another server after a failover, "+
				"and a copy locks each table for a moment")
	}
}

// checkDatabase looks at the URL's database. A user who may read nothing sees no
// table, so only this tells what to grant.
func (c *checker) checkDatabase(ctx context.Context) error {
	name := c.address.Database
	if name == "" {
		return nil
	}
	switch err := c.control.Exec(ctx, "USE "+wire.Identifier(name)); {
	case isDenied(err):
		c.addDatabase(name)
		c.find(capture.Problem, c.grantRead(name), "%s may not read database %s", c.account, name)
	case wire.Code(err) == codeNoSuchDatabase:
		c.find(capture.Problem, "correct the source's url", "database %s does not exist", name)
	default:
		return err
	}
	return nil
}

func (c *checker) checkTables(ctx context.Context, selection capture.Selection) error {
	found, err := c.survey(ctx, selection)
	if err != nil {
		return err
	}
	for _, name := range selection.Named {
		switch {
		case !selection.Match(name) || slices.ContainsFunc(found, func(d *definition) bool { return d.name == name }):
		case slices.Contains(selection.Followed(ctx), name):
			c.find(capture.Warning, "if it will not, take it out of `from`",
				"table %s is gone, and its history goes on if it comes back", name)
		default:
			c.addDatabase(name.Namespace)
			c.find(capture.Problem, "correct its name, or "+c.grantRead(name.Namespace),
				"table %s does not exist, or %s may not see it", name, c.account)
		}
	}
	for _, d := range found {
		c.addDatabase(d.name.Namespace)
		if err := c.inspect(ctx, d); err != nil {
			return fmt.Errorf("check table %s: %w", d.name, err)
		}
		if d.flaw != "" {
			c.report.LeftOut = append(c.report.LeftOut, capture.Omission{Table: d.name, Reason: d.flaw, Fix: d.fix})
		}
		switch {
		case d.stops:
			c.find(capture.Problem, d.fix, "table %s %s, and on_keyless is fail", d.name, d.flaw)
		case d.flaw == "":
			c.keyless = c.keyless || len(d.keys) == 0
			schema := d.origin().schema(d.name)
			if c.collator != nil {
				schema.Collations = c.collator.collationsOf(d)
			}
			c.report.Tables = append(c.report.Tables, schema)
		case slices.Contains(selection.Named, d.name) && !slices.Contains(selection.Followed(ctx), d.name):
			c.find(capture.Problem, d.fix, "table %s %s", d.name, d.flaw)
		default:
			c.find(capture.Warning, d.fix, "table %s is left out: it %s", d.name, d.flaw)
		}
	}
	if len(found) == 0 && len(selection.Named) == 0 {
		c.find(capture.Warning, "check the flow's from, and that the user has SELECT on the database",
			"no table that %s may see is selected", c.account)
	}
	return c.checkCascades(ctx, found)
}

func (c *checker) addDatabase(name string) {
	if !slices.Contains(c.databases, name) {
		c.databases = append(c.databases, name)
	}
}

// checkCascades names the tables through which a cascade may pass unseen, or at the cost of a copy.
func (c *checker) checkCascades(ctx context.Context, found []*definition) error {
	if c.logsCascades() {
		return nil
	}
	reader := c.newFamilyReader(found)
	children, err := reader.read(ctx, found)
	if err != nil {
		return err
	}
	for _, name := range reader.hidden {
		c.find(capture.Warning, fmt.Sprintf("GRANT SELECT ON %s TO %s;", qualified(name), c.account),
			"%s may not read %s, to which a foreign key refers, so a cascade that passes through it is not seen",
			c.account, name)
	}
	for _, child := range children.sorted() {
		if child.Keys == 0 {
			c.find(capture.Warning, child.definition.fix,
				"table %s %s, so each cascade that passes through it costs the tables below it a copy and a gap",
				child.Name, child.definition.flaw)
		}
	}
	return nil
}

func (c *checker) grantLog() string {
	return "GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO " + c.account + ";"
}

func (c *checker) grantRead(database string) string {
	privileges := "SELECT"
	if !c.hasGTIDs() || c.keyless {
		privileges += ", LOCK TABLES"
	}
	return fmt.Sprintf("GRANT %s ON %s.* TO %s;", privileges, wire.Identifier(database), c.account)
}

func (c *checker) checkLog(ctx context.Context) error {
	if c.settings["log_bin"] != "ON" {
		return nil
	}
	status, err := c.logStatus(ctx)
	if err == nil {
		c.checkFilters(status[2], status[3])
		var stream *binlog.Stream
		if stream, err = c.dumpFile(ctx, status[0]); err == nil {
			stream.Close()
		}
	}
	if isDenied(err) {
		c.find(capture.Problem, c.grantLog(), "%s may not read the binary log", c.account)
		return nil
	}
	return err
}

func (c *checker) checkFilters(only, never string) {
	if only != "" || never != "" {
		c.find(capture.Warning, "take binlog-do-db and binlog-ignore-db out of the server's option file, and restart it; "+
			"until then, run DDL only with the table's own database as the session's default",
			"the server filters its binary log by database, which hides DDL such as TRUNCATE or ALTER TABLE "+
				"when the session's default database is another; a history misses that with no gap")
	}
	for _, database := range c.databases {
		listedIn := func(list string) bool {
			return slices.Contains(strings.Split(list, ","), c.fold(record.Name{Namespace: database}).Namespace)
		}
		if only != "" && !listedIn(only) || only == "" && listedIn(never) {
			c.find(capture.Problem, "change binlog-do-db or binlog-ignore-db in the server's option file, and restart it",
				"the server leaves database %s out of its binary log", database)
		}
	}
}

func (c *checker) checkReplica(ctx context.Context) error {
	if cmp.Or(c.settings["log_replica_updates"], c.settings["log_slave_updates"]) == "ON" {
		return nil
	}
	query := "SHOW REPLICA STATUS"
	if c.version < 80022 {
		query = "SHOW SLAVE STATUS"
	}
	sources, err := c.control.Query(ctx, query)
	if isDenied(err) { // MariaDB tells anyone this much
		sources, err = c.control.Query(ctx, "SHOW GLOBAL STATUS WHERE Variable_name = 'Slave_running' AND Value = 'ON'")
	}
	if len(sources) > 0 {
		c.find(capture.Problem, "put log_slave_updates in the server's option file and restart it, or follow the primary",
			"the server is a replica that does not log what it replicates")
	}
	return err
}

func (c *checker) checkLockPrivilege(ctx context.Context) error {
	if c.hasGTIDs() {
		return nil
	}
	grants, err := c.control.Query(ctx, "SHOW GRANTS")
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(grants, func(g []string) bool {
		return strings.Contains(g[0], "LOCK TABLES") || strings.Contains(g[0], "ALL PRIVILEGES")
	}) {
		for _, database := range c.databases {
			c.find(capture.Problem, c.grantRead(database),
				"%s may not lock the tables of %s, which a copy needs while GTIDs are off", c.account, database)
		}
	}
	return nil
}

func (c *checker) script() string {
	lines := []string{"-- On a managed server, put the settings in its parameter group."}
	if c.settings["log_bin"] != "ON" {
		lines = append(lines, "-- First put log_bin in the server's option file, and restart it.")
	}
	for _, needed := range neededSettings() {
		if _, exists := c.settings[needed[0]]; exists {
			lines = append(lines, c.set(needed[0], needed[1]))
		}
	}
	if c.settings["binlog_order_commits"] == "OFF" {
		lines = append(lines, c.set("binlog_order_commits", "ON"))
	}
	if c.keepsLogBriefly() {
		lines = append(lines, c.set("binlog_expire_logs_seconds", fmt.Sprint(advisedRetention)))
	}
	lines = append(lines, c.grantLog())
	for _, database := range c.databases {
		lines = append(lines, c.grantRead(database))
	}
	return strings.Join(lines, "\n") + "\n"
}
