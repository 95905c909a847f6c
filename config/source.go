package config

import (
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"unicode"

	"github.com/varve-cdc/varve/internal/spec"
)

func (l *loader) readSources(sources value) {
	l.pipeline.Sources = map[string]spec.Source{}
	var earlier []string
	for _, v := range sources.named() {
		source := l.readSource(v.section())
		for _, other := range earlier {
			if shared := sharedBy(source, l.pipeline.Sources[other]); shared != "" {
				l.report(v.line, fmt.Sprintf("sources %s and %s have the same %s", other, v.key, shared), "give each its own slot and publication")
			}
		}
		l.pipeline.Sources[v.key], earlier = source, append(earlier, v.key)
	}
}

// readSource has one case for each type of source.
func (l *loader) readSource(s *section) (source spec.Source) {
	kind := s.require("type", "postgres")
	switch text, ok := kind.text(); strings.ToLower(text) {
	case "postgres", "postgresql":
		source.Postgres = l.readPostgres(s)
	case "mysql", "mariadb":
		source.MySQL = l.readMySQL(s)
	case "file":
		source.File = l.readFile(s)
	case "kafka":
		source.Kafka = l.readKafka(s)
	case "custom":
		source.Custom = &spec.CustomSource{IsFeed: s.get("kind").choice("database", "feed") == "feed"}
	default:
		if ok {
			kind.refuse("is an unknown type", "use postgres, mysql, mariadb, kafka or file")
		}
		return source
	}
	s.finish()
	return source
}

func (l *loader) readPostgres(s *section) *spec.PostgresSource {
	address, _ := s.require("url", "${DATABASE_URL}").text()
	nan := s.get("decimal_nan")
	return &spec.PostgresSource{
		URL:               address,
		Slot:              l.readSlot(s.get("slot")),
		Publication:       l.readPublication(s.get("publication")),
		ManagePublication: s.get("manage_publication").boolean(true),
		CopyConnections:   s.get("copy_connections").integer(4, 1, 64),
		ArraysAsLists:     s.get("arrays").choice("text", "list") == "list",
		NaNAsNull:         nan.given() && nan.node.kind == nullNode || nan.choice("fail", "null") == "null",
		WarnRetained:      s.get("warn_retained").size(0, 1<<20),
		ResyncWhenLost:    s.get("on_lost_position").choice("fail", "resync") == "resync",
	}
}

func (l *loader) readSlot(v value) string {
	if !v.given() {
		return l.ownName()
	}
	slot, ok := v.text()
	if ok && (len(slot) > spec.MaxIdentifier || !regexp.MustCompile(`^[a-z0-9_]+$`).MatchString(slot)) {
		v.refuse("cannot be the name of a slot", "use up to 63 lower-case letters, digits and underscores")
	}
	return slot
}

func (l *loader) readPublication(v value) string {
	if !v.given() {
		return l.ownName()
	}
	publication, _ := v.text()
	if len(publication) > spec.MaxIdentifier || strings.ContainsFunc(publication, unicode.IsControl) {
		v.refuse("cannot be the name of a publication", "use up to 63 bytes, and no control characters")
	}
	return publication
}

// ownName returns varve_<name>, for what the pipeline creates in a source. The
// name has no default here: two pipelines that shared a slot would each lose the
// changes that the other acknowledged.
func (l *loader) ownName() string {
	if !l.named {
		l.report(1, "the file has no name", "add one that no other pipeline on the server has, as in name: shop")
	}
	return spec.OwnName(l.pipeline.Name)
}

// sharedBy names what two sources would both claim, as far as their URLs show it.
func sharedBy(s, other spec.Source) string {
	a, b := s.Postgres, other.Postgres
	switch {
	case a == nil || b == nil || a.URL == "":
		return ""
	case a.Slot == b.Slot && server(a.URL) == server(b.URL):
		return "slot on one server"
	case a.Publication == b.Publication && a.URL == b.URL && (a.ManagePublication || b.ManagePublication):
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
