package connectors

import (
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/capture/postgres"
	"github.com/varve-cdc/varve/internal/option"
	"github.com/varve-cdc/varve/internal/spec"
)

const defaultWarnRetained = 2 << 30

// Postgres is a source of type postgres. Its URL may hold a password.
type Postgres struct{ postgres.Options }

func readPostgres(s *option.Section, p *spec.Pipeline) spec.Source {
	address, _ := s.Require("url", "${DATABASE_URL}").Text()
	nan := s.Get("decimal_nan")
	options := postgres.Options{
		URL:               address,
		Slot:              readSlot(s, p),
		Publication:       readPublication(s, p),
		ManagePublication: s.Get("manage_publication").Boolean(true),
		CopyConnections:   s.Get("copy_connections").Integer(4, 1, 64),
		CopyRate:          readCopyRate(s),
		KeepDetached:      readKeepDetached(s),
		ArraysAsLists:     s.Get("arrays").Choice("text", "list") == "list",
		NaNAsNull:         nan.Given() && nan.Node.Kind == option.NullNode || nan.Choice("fail", "null") == "null",
		CompareBytes:      readCompareBytes(s),
		ResyncWhenLost:    s.Get("on_lost_position").Choice("fail", "resync") == "resync",
	}
	traits := spec.SourceTraits{
		Kind:         spec.Log,
		WarnRetained: s.Get("warn_retained").Size(defaultWarnRetained, 1<<20),
		AsTarget:     new(postgresTarget(address, "")),
	}
	source := &Postgres{options}
	source.checkClashes(s, p)
	return spec.Source{SourceTraits: traits, Connector: source}
}

// Open implements spec.SourceConnector.
func (c *Postgres) Open(use spec.SourceUse) (capture.Source, error) {
	options := c.Options
	options.Logger = use.Logger
	return postgres.New(options)
}

func readSlot(s *option.Section, p *spec.Pipeline) string {
	v := s.Get("slot")
	if !v.Given() {
		return ownName(s, p)
	}
	slot, ok := v.Text()
	if ok && (len(slot) > spec.MaxIdentifier || !regexp.MustCompile(`^[a-z0-9_]+$`).MatchString(slot)) {
		v.Refuse("cannot be the name of a slot", "use up to 63 lower-case letters, digits and underscores")
	}
	return slot
}

func readPublication(s *option.Section, p *spec.Pipeline) string {
	v := s.Get("publication")
	if !v.Given() {
		return ownName(s, p)
	}
	publication, _ := v.Text()
	if len(publication) > spec.MaxIdentifier || strings.ContainsFunc(publication, unicode.IsControl) {
		v.Refuse("cannot be the name of a publication", "use up to 63 bytes, and no control characters")
	}
	return publication
}

// checkClashes refuses a source that would claim what an earlier one of the pipeline does.
func (c *Postgres) checkClashes(s *option.Section, p *spec.Pipeline) {
	for _, name := range slices.Sorted(maps.Keys(p.Sources)) {
		other, isPostgres := p.Sources[name].Connector.(*Postgres)
		if !isPostgres {
			continue
		}
		if shared := c.sharedWith(other); shared != "" {
			s.Report(fmt.Sprintf("sources %s and %s have the same %s", name, s.Key, shared),
				"give each its own slot and publication")
		}
	}
}

// sharedWith names what two sources would both claim, as far as their URLs show it.
func (c *Postgres) sharedWith(other *Postgres) string {
	switch {
	case c.URL == "":
		return ""
	case c.Slot == other.Slot && server(c.URL) == server(other.URL):
		return "slot on one server"
	case c.Publication == other.Publication && c.URL == other.URL && (c.ManagePublication || other.ManagePublication):
		return "publication"
	default:
		return ""
	}
}

func server(address string) string {
	if u, err := url.Parse(address); err == nil && u.Host != "" {
		return u.Host
	}
	return address
}

func readCompareBytes(s *option.Section) bool {
	return s.Get("comparisons").Choice("database", "bytes") == "bytes"
}

// readCopyRate reads the bytes that a database's copy may read in a second. Zero is no bound.
func readCopyRate(s *option.Section) int64 { return s.Get("copy_rate").Size(0, 1<<10) }

func readKeepDetached(s *option.Section) bool {
	return s.Get("on_detached_partition").Choice("close", "keep") == "keep"
}
