package flowsql

import (
	"math"
	"strconv"
	"strings"
	"time"
)

// This file reads what follows FROM.

const fromSyntax = "write FROM a, FROM STREAM(a) or FROM (SELECT …) b, and then JOIN c ON …"

func (p *queryParser) from() []fromEntry {
	entries := []fromEntry{p.relation()}
	for {
		word := p.here()
		joinType, isCross := p.joinType()
		if joinType == "" {
			return entries
		}
		entry := p.relation()
		entry.joinType = joinType
		entry.isCross = isCross
		switch {
		case is(word, ",") || isCross:
		case p.take("USING"):
			entry.using = p.nameList()
		default:
			p.expect("write JOIN b ON a.x = b.x, or JOIN b USING (x)", "ON")
			entry.on = p.expression()
		}
		entries = append(entries, entry)
	}
}

func (p *queryParser) joinType() (joinType string, isCross bool) {
	switch {
	case p.take(","), p.take("JOIN"), p.take("INNER", "JOIN"):
		return "inner", false
	case p.take("CROSS", "JOIN"):
		return "inner", true
	case is(p.here(), "NATURAL", "SEMI", "ANTI") || is(p.here(), "LEFT") && is(p.rest.at(1), "SEMI", "ANTI"):
		p.fail(p.here(), "write an inner or an outer join, with ON", "this kind of join is not supported")
	case is(p.here(), "LEFT", "RIGHT", "FULL"):
		joinType = strings.ToLower(p.advance(1)[0].Value)
		p.take("OUTER")
		p.expect(fromSyntax, "JOIN")
	}
	return joinType, false
}

func (p *queryParser) relation() fromEntry {
	entry := fromEntry{first: p.here()}
	if next := p.rest.at(1); is(p.here(), "STREAM") && (is(next, "(") || isName(next) && !p.endsRelation(1)) {
		p.advance(1)
	}
	switch isOpen := p.take("("); {
	case isOpen && is(p.here(), "SELECT", "WITH", "("):
		entry.query = p.query()
		p.expect(fromSyntax, ")")
	case isOpen:
		entry.name = p.dottedName()
		p.expect(fromSyntax, ")")
	default:
		entry.name = p.dottedName()
	}
	if is(p.here(), "(") {
		p.fail(entry.first, "declare the files or the topic under `sources`, and name that source here",
			"a function cannot stand in FROM")
	}
	entry.watermark = p.watermark()
	if p.take("AS") || isName(p.here()) && !p.endsRelation(0) {
		entry.alias = p.name(fromSyntax)
	} else if entry.query == nil && p.err == nil {
		entry.alias = entry.name.Parts[len(entry.name.Parts)-1]
	}
	if entry.watermark == nil {
		entry.watermark = p.watermark()
	}
	return entry
}

// endsRelation reports whether a token that is yet to come cannot be an alias.
func (p *queryParser) endsRelation(i int) bool {
	return endsExpression(p.rest, i) || is(p.rest[i], "ON", "USING", "WATERMARK", "FOR", "TABLESAMPLE", "PIVOT", "UNPIVOT", "WINDOW")
}

func (p *queryParser) dottedName() Name {
	name := Name{Line: p.here().Pos.Line}
	for more := true; more; more = p.take(".") {
		name.Parts = append(name.Parts, p.name(fromSyntax))
	}
	return name
}

func (p *queryParser) watermark() *watermark {
	const fix = "write WATERMARK at DELAY OF INTERVAL 10 SECONDS"
	if !p.take("WATERMARK") {
		return nil
	}
	w := &watermark{}
	var names []string
	if w.value, names = splitAlias(p.expression()); names != nil {
		w.name = names[0]
	} else if !w.value.isColumn() {
		p.fail(p.last, "name it with AS", "the watermark's expression has no name")
	}
	p.expect(fix, "DELAY", "OF", "INTERVAL")
	length := 0
	for isNumber(p.rest.at(length)) || isString(p.rest.at(length)) || unitOf(p.rest.at(length).Value) != 0 {
		length++
	}
	at := p.here()
	delay, ok := durationOf(p.advance(length))
	if !ok {
		p.fail(at, fix, "the delay is no span of weeks, days, hours, minutes or seconds")
	}
	w.delay = delay.String()
	return w
}

func (p *queryParser) lateralView() generator {
	const fix = "write LATERAL VIEW explode(tags) t AS tag"
	g := generator{isOuter: p.take("OUTER")}
	name, _, end := p.rest.call(0)
	if !isGenerator(name) {
		p.unexpected(fix)
		return g
	}
	g.call = p.advance(end)
	if !p.rest.starts("AS") {
		g.alias = p.name(fix)
	}
	p.take("AS")
	g.names = p.names(fix)
	return g
}

func isGenerator(function string) bool {
	return strings.TrimSuffix(strings.TrimPrefix(function, "pos"), "_outer") == "explode"
}

// unitOf returns the length of a unit of time, or zero. Months and years have none that is fixed, and are negative.
func unitOf(word string) time.Duration {
	const day = 24 * time.Hour
	return map[string]time.Duration{
		"microsecond": time.Microsecond, "millisecond": time.Millisecond, "second": time.Second, "minute": time.Minute,
		"hour": time.Hour, "day": day, "week": 7 * day, "month": -1, "year": -1,
	}[strings.TrimSuffix(strings.ToLower(word), "s")]
}

// durationOf reads a span such as 10 SECONDS, '10' SECOND or '1 hour 30 minutes'.
func durationOf(ts tokens) (span time.Duration, ok bool) {
	words := strings.Fields(strings.ReplaceAll(spell(ts), "'", " "))
	if len(words) > 0 && strings.EqualFold(words[0], "INTERVAL") {
		words = words[1:]
	}
	ok = len(words) > 0 && len(words)%2 == 0
	for ; ok && len(words) > 0; words = words[2:] {
		count, err := strconv.ParseFloat(words[0], 64)
		length := count * float64(unitOf(words[1]))
		ok = err == nil && count >= 0 && unitOf(words[1]) > 0 && float64(span)+length < math.MaxInt64
		span += time.Duration(length)
	}
	return span, ok
}
