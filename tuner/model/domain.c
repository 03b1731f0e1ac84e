/* A domain's constraints: asking them, remembering their answers, and finding which parameters they tie together. */
#include "model/domain_internal.h"

#include <math.h>
#include <stdlib.h>

enum {
    /* At a byte each. Past this, the same combination seldom comes up twice. */
    REMEMBERED_COMBINATIONS = 1 << 20,
    /* Gives a share of refusals to about half a percent. */
    REMOVAL_SAMPLES = 40000,
};

enum { ANSWER_UNKNOWN, ANSWER_ALLOWED, ANSWER_REFUSED };

double domain_combinations(const Domain *domain, uint64_t parameters) {
    double product = 1;
    for (; parameters; parameters &= parameters - 1)
        product *= (double)domain_value_count(domain, mask_first(parameters));
    return product;
}

void domain_scramble(const Domain *domain, uint64_t parameters, Random *random, Config *config) {
    for (; parameters; parameters &= parameters - 1) {
        size_t parameter = mask_first(parameters);
        config->positions[parameter] = (uint16_t)random_below(random, domain_value_count(domain, parameter));
    }
}

static void find_components(Domain *domain) {
    for (uint64_t left = domain->all_parameters; left;) {
        uint64_t members = mask_of(mask_first(left));
        for (uint64_t before = 0; before != members;) {
            before = members;
            for (size_t i = 0; i < domain->rule_count; i++)
                if (domain->rules[i].constraint.parameters & members)
                    members |= domain->rules[i].constraint.parameters;
        }
        domain->components[domain->component_count++].parameters = members;
        left &= ~members;
        for (uint64_t rest = members; rest; rest &= rest - 1) {
            size_t parameter = mask_first(rest);
            uint64_t later = rest & (rest - 1);
            for (size_t i = 0; i < domain->rule_count; i++)
                if (domain->rules[i].constraint.parameters & later)
                    domain->frontier[parameter] |= domain->rules[i].constraint.parameters & ~later;
        }
    }
}

Agenda domain_agenda(const Domain *domain, uint64_t unbound) {
    Agenda agenda = {.rules = (Rule **)memory_new(domain->rule_count + 1, sizeof(Rule *))};
    size_t count = 0;
    for (size_t parameter = 0; parameter < domain->family->parameter_count; parameter++) {
        for (size_t i = 0; i < domain->rule_count; i++) {
            uint64_t awaited = domain->rules[i].constraint.parameters & unbound;
            if (awaited && mask_last(awaited) == parameter)
                agenda.rules[count++] = &domain->rules[i];
        }
        agenda.start[parameter + 1] = count;
    }
    return agenda;
}

Domain *domain_create(const Family *family, uint16_t family_index, const Constraint *constraints, size_t count) {
    Domain *domain = memory_new(1, sizeof *domain);
    domain->family = family;
    domain->family_index = family_index;
    for (size_t i = 0; i < family->parameter_count; i++)
        domain->all_parameters |= mask_of(i);
    domain->rules = memory_new(count + 1, sizeof *domain->rules);
    domain->rule_count = count;
    for (size_t i = 0; i < count; i++) {
        Rule *rule = &domain->rules[i];
        rule->constraint = constraints[i];
        rule->constraint.parameters &= domain->all_parameters;
        double combinations = domain_combinations(domain, rule->constraint.parameters);
        if (combinations <= REMEMBERED_COMBINATIONS)
            rule->answers = memory_new((size_t)combinations + 1, 1);
    }
    domain->agenda = domain_agenda(domain, domain->all_parameters);
    find_components(domain);
    return domain;
}

void domain_free(Domain *domain) {
    if (!domain)
        return;
    for (size_t i = 0; i < domain->rule_count; i++)
        free(domain->rules[i].answers);
    free(domain->rules);
    free((void *)domain->agenda.rules);
    digest_map_free(&domain->counts);
    free(domain);
}

const Family *domain_family(const Domain *domain) {
    return domain->family;
}

bool domain_rule_holds(Domain *domain, Rule *rule, const Config *config) {
    if (domain->failed)
        return false;
    uint8_t forgotten = ANSWER_UNKNOWN;
    uint8_t *answer = &forgotten;
    if (rule->answers) {
        size_t index = 0;
        for (uint64_t rest = rule->constraint.parameters; rest; rest &= rest - 1)
            index = index * domain_value_count(domain, mask_first(rest)) + config->positions[mask_first(rest)];
        answer = &rule->answers[index];
    }
    if (*answer == ANSWER_UNKNOWN) {
        domain->work += WORK_PER_TEST;
        bool holds = rule->constraint.test(rule->constraint.context, config, &domain->failed);
        *answer = holds && !domain->failed ? ANSWER_ALLOWED : ANSWER_REFUSED;
    }
    return *answer == ANSWER_ALLOWED;
}

const Rule *domain_objection(Domain *domain, const Agenda *agenda, size_t parameter, const Config *config) {
    domain->work++;
    for (size_t i = agenda->start[parameter]; i < agenda->start[parameter + 1]; i++)
        if (!domain_rule_holds(domain, agenda->rules[i], config))
            return agenda->rules[i];
    return NULL;
}

bool domain_allows(Domain *domain, const Config *config) {
    for (size_t i = 0; i < domain->family->parameter_count; i++)
        if (config->positions[i] >= domain_value_count(domain, i))
            return false;
    for (size_t i = 0; i < domain->rule_count; i++)
        if (!domain_rule_holds(domain, &domain->rules[i], config))
            return false;
    return true;
}

static void advance(const Domain *domain, uint64_t parameters, Config *config) {
    for (; parameters; parameters &= parameters - 1) {
        size_t parameter = mask_first(parameters);
        if (++config->positions[parameter] < domain_value_count(domain, parameter))
            return;
        config->positions[parameter] = 0;
    }
}

void domain_removals(Domain *domain, double *removed) {
    for (size_t i = 0; i < domain->rule_count; i++) {
        Rule *rule = &domain->rules[i];
        uint64_t own = rule->constraint.parameters;
        double combinations = domain_combinations(domain, own);
        size_t asked = rule->answers ? (size_t)combinations : REMOVAL_SAMPLES;
        Config config = {.family = domain->family_index};
        Random random = {i};
        double refused = 0;
        for (size_t k = 0; k < asked; k++) {
            if (rule->answers)
                advance(domain, own, &config);
            else
                domain_scramble(domain, own, &random, &config);
            refused += !domain_rule_holds(domain, rule, &config);
        }
        if (!rule->answers)
            refused = round(refused / REMOVAL_SAMPLES * combinations);
        removed[i] = refused * domain_combinations(domain, domain->all_parameters & ~own);
    }
}
