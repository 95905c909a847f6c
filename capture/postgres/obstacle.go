package postgres

import (
	"fmt"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/record"
)

// obstacle keeps a table from being copied until somebody else acts: an administrator, or the holder of a lock.
// It never stops the flow. A new table is left out, and one that has a history waits for any copy that it needs.
type obstacle struct {
	capture.Finding

	// hidesChanges says that the log lacks some of the table's changes meanwhile.
	hidesChanges bool
}

// mayPublish reports whether Varve may add a table to the publication, and give it a replica identity.
func (s *source) mayPublish(t *catalogTable, pub *publication) bool {
	return t.Owned && s.mayAlter(pub)
}

// findObstacle returns nil where the role can read a usable table, and that is published or Varve can publish it.
// The fix removes all that is in the way at once.
func (s *source) findObstacle(t *catalogTable, c *catalog) *obstacle {
	var reasons, statements []string
	foreign := slices.DeleteFunc(withHeirs([]*catalogTable{t}), func(member *catalogTable) bool {
		return s.mayPublish(member, c.publication)
	})
	for _, member := range foreign {
		if member.needsFull {
			reasons = append(reasons, t.through(member, "has no key, and no replica identity that says which row a change means"))
			statements = append(statements, fullIdentity(member))
		}
	}
	// Without a publication, the flow does not start.
	if missing := slices.DeleteFunc(foreign, c.publication.holds); len(missing) > 0 && c.publication != nil {
		reason := "is not in the publication " + s.Publication
		if s.mayAlter(c.publication) {
			reason += ", to which only its owner may add it"
		}
		reasons = append(reasons, t.through(missing[0], reason))
		statements = append(statements, s.addToPublication(missing...))
	}
	hidesChanges := reasons != nil
	if !t.Readable {
		reasons = append(reasons, "may not be read by the role "+c.role)
		statements = append(statements, grantSelect([]*catalogTable{t}, c.role)...)
	}
	if t.RowSecurity {
		reasons = append(reasons, "has row security, which would hide rows from the role "+c.role)
		statements = append(statements, bypassRowSecurity(c.role))
	}
	if reasons == nil {
		return nil
	}
	const mostReasons = 4
	message := t.Name.String() + " " + strings.Join(reasons[:min(len(reasons), mostReasons)], ", and ")
	return &obstacle{Finding: capture.Finding{Message: message, Fix: strings.Join(statements, " ")}, hidesChanges: hidesChanges}
}

// through words what is wrong with a table or one of its heirs, so that it goes on from the table's name.
func (t *catalogTable) through(member *catalogTable, what string) string {
	if member == t {
		return what
	}
	return fmt.Sprintf("holds the rows of %s, which %s", member.Name, what)
}

// hindrance returns why a table cannot be copied as it is, or nil.
func (t *catalogTable) hindrance() *capture.Finding {
	if t.unusable == nil && t.obstacle != nil {
		return &t.obstacle.Finding
	}
	return t.unusable
}

// asOmission is for a table that has a hindrance.
func (t *catalogTable) asOmission() capture.Omission {
	finding := t.hindrance()
	reason := strings.TrimPrefix(finding.Message, t.Name.String()+" ")
	return capture.Omission{Table: t.Name, Reason: reason, Fix: finding.Fix}
}

// noteLeftOut tells of the tables that have no history, and cannot be copied.
func (f *follower) noteLeftOut(c *catalog, at record.Stamp) {
	if f.observer {
		return
	}
	for _, found := range c.tables {
		switch {
		case f.tables[found.Name] != nil || !found.isOmitted(nil):
		case found.unusable != nil:
			f.leftOut.Warn(found.asOmission())
		default:
			f.leftOut.Note(found.asOmission())
		}
	}
	f.leftOut.Dismiss(func(name record.Name) bool { return c.table(name) == nil }, at)
}

// holdBack keeps a table that has a history from being copied while it cannot be. It reports whether the table's
// changes are missing meanwhile, so that it has a gap and there is nothing more to compare.
func (f *follower) holdBack(t *table, found *catalogTable) (inGap bool, err error) {
	finding := found.hindrance()
	if finding == nil || t.broken != nil || found.unusable != nil && !found.mayRecover && !t.shape.WholeRows {
		return false, nil //nolint:nilerr // The flow stops for a broken table once the log has caught up.
	}
	if f.observer || f.start.Resync && t.asked { // Somebody waits for the copy.
		return false, problemError(capture.Finding{Severity: capture.Problem, Message: finding.Message, Fix: finding.Fix})
	}
	t.unfit = true
	if f.heldBack[t.name] != finding.Message {
		f.Logger.Warn(finding.Message+", so it cannot be copied", "fix", finding.Fix)
	}
	f.heldBack[t.name] = finding.Message
	if found.unusable == nil && !found.obstacle.hidesChanges && t.shape.Parts == nil {
		return false, nil
	}
	return true, f.openGap(t, f.checked, finding.Message)
}
