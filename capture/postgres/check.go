package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/internal/fault"
)

const oldestVersion = 14

type serverSettings struct {
	Role, Database string
	WALLevel       string
	Standby        bool
	Replication    bool
	ManagedRole    string // the role that stands in for REPLICATION on Amazon RDS
	CanCreate      bool
	FreeSlots      int
	AnyStandby     bool // any replication client would count as a synchronous standby

	// These matter only on a standby.
	Feedback        bool
	HasPrimarySlot  bool
	ReadsStatistics bool
}

func (s *source) Check(ctx context.Context, selection capture.Selection) (capture.Report, error) {
	conn, err := s.connect(ctx)
	if err != nil {
		return capture.Report{}, explain(err)
	}
	defer disconnect(conn)
	report, err := s.inspect(ctx, conn, txlog.WithDefaults(selection))
	if err != nil || report.Err() != nil {
		return report, explain(err)
	}
	replication, err := s.connectReplication(ctx)
	if err != nil {
		message, fix := fault.Split(err)
		report.Findings = append(report.Findings,
			capture.Finding{Severity: capture.Problem, Message: "for replication, " + message, Fix: fix})
		return report, nil
	}
	disconnect(replication)
	return report, nil
}

// inspection gathers a report.
type inspection struct {
	*source
	settings serverSettings
	catalog  *catalog
	slot     *slot
	version  int
	report   capture.Report
}

func (s *source) inspect(
	ctx context.Context, conn *pgx.Conn, selection capture.Selection,
) (_ capture.Report, err error) {
	in := inspection{source: s, version: serverVersion(conn)}
	in.report.Server = "PostgreSQL " + conn.PgConn().ParameterStatus("server_version")
	if in.version < oldestVersion {
		in.add(capture.Problem, in.report.Server+" is too old",
			fmt.Sprintf("upgrade to PostgreSQL %d or later", oldestVersion))
		return in.report, nil
	}
	err = conn.QueryRow(ctx, `
		SELECT json_build_object(
			'Role', current_user, 'Database', current_database(), 'WALLevel', current_setting('wal_level'), 'Standby', pg_is_in_recovery(),
			'Replication', rolsuper OR rolreplication OR coalesce(pg_has_role(to_regrole('rds_replication'), 'USAGE'), false),
			'ManagedRole', to_regrole('rds_replication'),
			'CanCreate', has_database_privilege(current_database(), 'CREATE'),
			'FreeSlots', current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots),
			'Feedback', current_setting('hot_standby_feedback')::bool,
			'HasPrimarySlot', current_setting('primary_slot_name') <> '',
			'ReadsStatistics', pg_has_role('pg_read_all_stats', 'USAGE'),
			'AnyStandby', current_setting('synchronous_standby_names') LIKE '%*%')
		FROM pg_roles WHERE rolname = current_user`).Scan(&in.settings)
	if err != nil {
		return capture.Report{}, fmt.Errorf("reading the server's settings: %w", err)
	}
	if in.slot, err = s.readSlot(ctx, conn); err != nil {
		return capture.Report{}, err
	}
	if in.catalog, err = s.readCatalog(ctx, conn, selection); err != nil {
		return capture.Report{}, err
	}
	if in.settings.Standby && in.version < standbyDecoding {
		in.add(capture.Problem, fmt.Sprintf("the server is a standby, which can be followed only from PostgreSQL %d",
			standbyDecoding), "point the URL at the primary")
		return in.report, nil
	}
	if in.settings.Standby {
		in.checkStandby(ctx, conn)
	}
	in.checkServer()
	in.checkSlot()
	in.checkPublication()
	in.checkTables(ctx, selection)
	if in.catalog.publication == nil {
		in.checkPrivileges(in.followed(ctx, selection))
	}
	in.report.Findings = append(in.report.Findings, in.catalog.conflicts...)
	if in.report.Tables, err = s.collatedSchemas(ctx, conn, in.catalog, in.followed(ctx, selection)); err != nil {
		return capture.Report{}, err
	}
	in.report.Script = in.script(selection)
	in.report.IfNew, err = s.takeover(ctx, conn, in.slot)
	return in.report, err
}

func (in *inspection) add(severity capture.Severity, message, fix string) {
	in.report.Findings = append(in.report.Findings, capture.Finding{Severity: severity, Message: message, Fix: fix})
}

func problemError(problem capture.Finding) error {
	return capture.Report{Findings: []capture.Finding{problem}}.Err()
}

func (in *inspection) grantReplication() string {
	if in.settings.ManagedRole != "" {
		return fmt.Sprintf("GRANT %s TO %s;", in.settings.ManagedRole, quote(in.settings.Role))
	}
	return fmt.Sprintf("ALTER ROLE %s REPLICATION;", quote(in.settings.Role))
}

func (in *inspection) checkServer() {
	if in.settings.WALLevel != "logical" {
		in.add(capture.Problem, fmt.Sprintf("wal_level is %s, and following changes needs logical", in.settings.WALLevel),
			"ALTER SYSTEM SET wal_level = logical; and restart the server (on Amazon RDS, set rds.logical_replication to 1)")
	}
	if !in.settings.Replication {
		in.add(capture.Problem, fmt.Sprintf("the role %s lacks the REPLICATION privilege", in.settings.Role),
			in.grantReplication())
	}
	if in.settings.AnyStandby && !in.settings.Standby {
		in.add(capture.Problem, "synchronous_standby_names has a *, "+
			"so the server could take Varve for a standby and make commits wait for it",
			"list the real standbys by name in synchronous_standby_names")
	}
}

func (in *inspection) checkSlot() {
	const raise = "drop a slot that is not needed, or raise max_replication_slots and restart the server"
	free := in.settings.FreeSlots
	if in.slot == nil {
		free--
	} else if problem := in.foreignSlot(in.slot); problem != nil {
		in.report.Findings = append(in.report.Findings, *problem)
	} else if in.slot.Lost && !in.ResyncWhenLost {
		in.add(capture.Warning, in.lostReason(in.slot, 0), txlog.ResyncFix)
	}
	if free < 0 {
		in.add(capture.Problem, "all replication slots are taken", raise)
	} else if free < 2 {
		in.add(capture.Warning, "few replication slots are free: a later copy needs one for a moment, "+
			"and `varve verify` two", raise)
	}
}

func (in *inspection) checkPublication() {
	pub := in.catalog.publication
	partitioned := slices.ContainsFunc(in.catalog.usable(), func(t *catalogTable) bool { return t.Partitioned })
	switch {
	case pub == nil && in.settings.Standby:
		in.add(capture.Problem, fmt.Sprintf("the publication %s does not exist, and a standby cannot create it",
			in.Publication),
			"have an administrator run the script from `varve check --print-sql` on the primary")
	case pub == nil && !in.ManagePublication:
		in.add(capture.Problem, fmt.Sprintf("the publication %s does not exist, and manage_publication is false",
			in.Publication),
			strings.Join(in.publishing(in.catalog.published()), " "))
	case pub == nil && !in.settings.CanCreate:
		in.add(capture.Problem, fmt.Sprintf("the role %s lacks the privilege to create the publication %s",
			in.settings.Role, in.Publication),
			fmt.Sprintf("GRANT CREATE ON DATABASE %s TO %s; or have an administrator run the script from `varve "+
				"check --print-sql`", quote(in.settings.Database), quote(in.settings.Role)))
	default:
		if problem := in.omission(pub, partitioned); problem != nil {
			in.report.Findings = append(in.report.Findings, *problem)
		}
	}
}

func (in *inspection) checkTables(ctx context.Context, selection capture.Selection) {
	named := selection.Named
	for _, name := range named {
		if in.catalog.table(name) == nil && slices.Contains(selection.Followed(ctx), name) {
			in.add(capture.Warning, fmt.Sprintf("the table %s is gone, and its history goes on if it comes back", name),
				"if it will not, take it out of `from`")
		} else if parent, ok := in.catalog.partitions[name]; ok {
			in.add(capture.Problem, fmt.Sprintf("%s is a partition", name),
				"follow "+parent+", whose history holds the rows of all its partitions")
		} else if in.catalog.table(name) == nil {
			in.add(capture.Problem, fmt.Sprintf("the database %s has no table %s", in.settings.Database, name),
				"correct `from`; names are case-sensitive, and views cannot be followed")
		}
	}
	for _, t := range in.catalog.tables {
		in.checkTable(ctx, t, selection)
	}
	if len(named) == 0 && len(in.followed(ctx, selection)) == 0 && len(selection.Followed(ctx)) == 0 {
		in.add(capture.Problem, fmt.Sprintf("the database %s has no table that matches `from` and can be followed",
			in.settings.Database),
			"correct `from` or the URL, or mend a table that is left out")
	}
}

// isLeftOut reports whether an obstacle keeps a usable table from beginning a history. Before there is a
// publication, nothing has been set up, and checkPrivileges refuses such a table instead.
func (in *inspection) isLeftOut(ctx context.Context, t *catalogTable, selection capture.Selection) bool {
	return t.obstacle != nil && (in.catalog.publication != nil || t.obstacle.hidesChanges) &&
		!slices.Contains(selection.Followed(ctx), t.Name)
}

// followed returns the tables that a run would follow.
func (in *inspection) followed(ctx context.Context, selection capture.Selection) []*catalogTable {
	return slices.DeleteFunc(in.catalog.usable(), func(t *catalogTable) bool { return in.isLeftOut(ctx, t, selection) })
}

func (in *inspection) checkTable(ctx context.Context, t *catalogTable, selection capture.Selection) {
	finding := t.hindrance()
	switch {
	case finding == nil:
		in.checkFollowedTable(t)
		return
	case !t.isOmitted(selection.Named):
		return
	case t.unusable == nil && !in.isLeftOut(ctx, t, selection):
		if in.catalog.publication != nil {
			in.add(capture.Warning, finding.Message+", so it cannot be copied", finding.Fix)
		}
		return
	}
	in.report.LeftOut = append(in.report.LeftOut, t.asOmission())
	switch {
	case t.stops:
		in.add(capture.Problem, finding.Message+", and on_keyless is fail", finding.Fix)
	case slices.Contains(selection.Named, t.Name) && !slices.Contains(selection.Followed(ctx), t.Name):
		in.add(capture.Problem, finding.Message, finding.Fix)
	default:
		in.add(capture.Warning, finding.Message+", so it is left out", finding.Fix)
	}
}

func (in *inspection) checkFollowedTable(t *catalogTable) {
	if t.needsFull {
		in.add(capture.Warning,
			t.Name.String()+" has no key, so Varve will give it REPLICA IDENTITY FULL, "+
				"which locks it for a moment and logs whole old rows",
			"none; or give it a primary key")
	}
	if heirs := len(identityChanges(t.heirs)); heirs > 0 {
		in.add(capture.Warning,
			fmt.Sprintf("%d of the tables that inherit from %s lack its key, so Varve will give them "+
				"REPLICA IDENTITY FULL, which locks them for a moment and logs whole old rows", heirs, t.Name),
			"none; or give each of them that primary key")
	}
	for _, column := range t.Columns {
		if !column.unlisted && !column.inLog(in.catalog.publication.logsGenerated(in.version)) {
			in.add(capture.Warning,
				fmt.Sprintf("the generated column %q of %s is not in the log, so it is left out", column.Name, t.Name),
				"compute it in your queries; from PostgreSQL 18, "+
					"a publication with publish_generated_columns = stored carries stored ones")
		}
	}
}

// checkPrivileges is for a flow that has no publication yet.
func (in *inspection) checkPrivileges(among []*catalogTable) {
	role := in.settings.Role
	lacking := func(lacks func(*catalogTable) bool) (tables []*catalogTable, names string) {
		var list []string
		for _, t := range among {
			if lacks(t) {
				tables = append(tables, t)
				list = append(list, t.Name.String())
			}
		}
		return tables, strings.Join(list, ", ")
	}
	if tables, names := lacking(func(t *catalogTable) bool { return !t.Readable }); tables != nil {
		in.add(capture.Problem, fmt.Sprintf("the role %s lacks the privilege to read %s", role, names),
			strings.Join(grantSelect(tables, role), " "))
	}
	if tables, names := lacking(func(t *catalogTable) bool { return t.RowSecurity }); tables != nil {
		in.add(capture.Problem, fmt.Sprintf("row security would hide rows of %s from the role %s", names, role),
			bypassRowSecurity(role))
	}
	among = withHeirs(among)
	if tables, names := lacking(func(t *catalogTable) bool {
		return !t.Owned && in.ManagePublication && !in.settings.Standby
	}); tables != nil {
		in.add(capture.Problem,
			fmt.Sprintf("the role %s lacks the privilege to publish %s, which only a table's owner has", role, names),
			"make it a member of the role that owns them, "+
				"or have an administrator run the script from `varve check --print-sql`")
	}
}
