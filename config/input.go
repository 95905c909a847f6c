package config

import (
	"fmt"
	"strings"

	"github.com/varve-cdc/varve/internal/spec"
)

// inputKind is what a source gives a flow, which decides the options that the flow needs and may have.
type inputKind uint8

const (
	unknownInput inputKind = iota // the source is at fault, and that is reported
	databaseLog
	plainFeed
	envelopedFeed
	snapshotFiles
)

func inputOf(s spec.Source) inputKind {
	switch feed := s.Feed(); {
	case s.Postgres != nil || s.MySQL != nil || s.Custom != nil && feed == nil:
		return databaseLog
	case feed == nil:
		return unknownInput
	case s.File != nil && s.File.Snapshots:
		return snapshotFiles
	case feed.Enveloped():
		return envelopedFeed
	default:
		return plainFeed
	}
}

// oneTable reports whether the records name no table, and so all belong to main.<source>.
func (k inputKind) oneTable() bool { return k == plainFeed || k == snapshotFiles }

// fitting refuses an option for feeds that this input has no use for, and returns it as absent.
func (k inputKind) fitting(v value) value {
	var reason string
	switch {
	case !v.given():
	case k == databaseLog:
		reason = "is for file and Kafka sources: a database's log brings its own order, deletes and whole rows"
	case k == envelopedFeed && strings.HasPrefix(v.key, "apply_as_"):
		reason = "does not fit this source's format, in which each record names its own operation"
	case k != snapshotFiles || v.key == "ignore_null_updates":
	case v.key == "on_bad_record":
		reason = "cannot be quarantine for snapshots: a row that was set aside would count as deleted"
	default:
		reason = "does not fit snapshots: each file has one place in the order, and a key that it lacks is deleted"
	}
	if reason != "" {
		v.loader.report(v.line, v.key+" "+reason, "remove it")
		v.node = nil
	}
	return v
}

// checkNeeds asks for the options that the source cannot supply.
func (l *loader) checkNeeds(f spec.Flow, autoCDC value) {
	source := l.pipeline.Sources[f.Source]
	if !inputOf(source).oneTable() || !autoCDC.given() {
		return
	}
	options := f.TableOptions(spec.PlainTable(f.Source))
	// A Kafka message's key may give the keys.
	if options.Keys == nil && source.Kafka == nil {
		l.report(autoCDC.line, fmt.Sprintf("flow %s has no keys, and the files of %s do not say which columns identify a row", f.Name, f.Source),
			"add them under auto_cdc, as in keys: [id]")
	}
	if options.SequenceBy == nil && inputOf(source) == plainFeed {
		l.report(autoCDC.line, fmt.Sprintf("flow %s has no sequence_by, and the records of %s do not say in which order they happened", f.Name, f.Source),
			"add it under auto_cdc, as in sequence_by: [updated_at]")
	}
}
